package forestall

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
)

// The reasons for which a filter's file is refused. Test for them with [errors.Is].
var (
	ErrDamaged        = errors.New("forestall: the filter is damaged")
	ErrUnknownVersion = errors.New("forestall: the filter is of an unknown version")
)

const headerBytesMax = 64 << 10

// ParseFilter opens a filter's file, and verifies its checksum. It does not keep file.
func ParseFilter(file []byte) (*Filter, error) {
	filter, _, err := readFilter(bytes.NewReader(file), int64(len(file)))
	return filter, err
}

// ReadFilter is [ParseFilter] for a stream, which it reads to its end.
func ReadFilter(r io.Reader) (*Filter, error) {
	filter, _, err := readFilter(r, 0)
	return filter, err
}

// Bytes returns the filter's file.
func (f *Filter) Bytes() []byte {
	file := bytes.NewBuffer(make([]byte, 0, f.header.bits/6+256))
	_, _ = f.WriteTo(file) // A buffer takes every write.
	return file.Bytes()
}

// WriteTo writes the filter's file. It implements [io.WriterTo].
func (f *Filter) WriteTo(w io.Writer) (written int64, err error) {
	write := func(piece []byte) {
		if err == nil {
			var n int
			n, err = w.Write(piece)
			written += int64(n)
		}
	}
	checksum := f.header.newChecksum()
	f.encode(func(piece []byte) { _, _ = checksum.Write(piece) })
	write([]byte(f.header.line(checksum.Sum64()) + "\n\""))
	f.encode(write)
	write([]byte("\"\n"))
	return written, err
}

// encode hands over the second line's text in pieces.
func (f *Filter) encode(take func([]byte)) {
	const pieceWords = 3 << 10 // A multiple of three bytes needs no padding.
	var raw, text []byte
	left := (f.header.bits + 7) / 8
	for start := 0; start < len(f.words); start += pieceWords {
		raw = raw[:0]
		for _, word := range f.words[start:min(start+pieceWords, len(f.words))] {
			raw = binary.BigEndian.AppendUint64(raw, word)
		}
		raw = raw[:min(uint64(len(raw)), left)]
		left -= uint64(len(raw))
		text = base64.StdEncoding.AppendEncode(text[:0], raw)
		take(text)
	}
}

// readFilter also returns the checksum. sizeHint is the file's length, if that is known.
func readFilter(r io.Reader, sizeHint int64) (*Filter, uint64, error) {
	in := bufio.NewReaderSize(r, headerBytesMax)
	line, err := readHeaderLine(in)
	if err != nil {
		return nil, 0, err
	}
	header, claimed, err := parseHeader(line)
	if err != nil {
		return nil, 0, err
	}
	if first, err := skipSpace(in); err != nil || first != '"' {
		return nil, 0, damagedUnless(err, "its second line is not a quoted string")
	}
	checksum, bits := header.newChecksum(), newBitDecoder(header, sizeHint)
	for isClosed := false; !isClosed; {
		piece, err := in.ReadSlice('"')
		if isClosed = err == nil; isClosed {
			piece = piece[:len(piece)-1]
		} else if !errors.Is(err, bufio.ErrBufferFull) {
			return nil, 0, damagedUnless(err, "its second line is cut short")
		}
		_, _ = checksum.Write(piece)
		bits.write(piece)
	}
	if _, err := skipSpace(in); err != io.EOF {
		return nil, 0, damagedUnless(err, "text follows its second line")
	}
	if bits.charactersLeft > 0 {
		return nil, 0, damaged(fmt.Sprintf("its second line is too short for %d bits", header.bits))
	}
	if checksum.Sum64() != claimed {
		return nil, 0, damaged("its checksum does not match")
	}
	return &Filter{header: header, words: bits.finish()}, claimed, nil
}

func readHeaderLine(in *bufio.Reader) ([]byte, error) {
	start, err := in.Peek(3)
	switch {
	case err != nil && err != io.EOF:
		return nil, damagedUnless(err, "")
	case string(start) == "\xef\xbb\xbf":
		_, _ = in.Discard(len(start))
	case bytes.HasPrefix(start, []byte("\xff\xfe")), bytes.HasPrefix(start, []byte("\xfe\xff")):
		return nil, damaged("it was saved as UTF-16, and must be UTF-8")
	}
	if first, err := skipSpace(in); err != nil {
		return nil, damagedUnless(err, "it is empty")
	} else if first != '{' {
		return nil, damaged("it does not start with a JSON header")
	}
	_ = in.UnreadByte()
	line, err := in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return nil, damaged("its header does not end within 64 KiB")
	} else if err != nil {
		return nil, damagedUnless(err, "no second line follows its header")
	}
	return line, nil
}

// skipSpace reads up to the first byte that is not white space, and returns that.
func skipSpace(in *bufio.Reader) (byte, error) {
	for {
		b, err := in.ReadByte()
		if err != nil || strings.IndexByte(" \t\n\f\r", b) < 0 {
			return b, err
		}
	}
}

func damaged(why string) error { return fmt.Errorf("%w: %s", ErrDamaged, why) }

// damagedUnless blames the file, unless it could not be read.
func damagedUnless(readErr error, why string) error {
	if readErr != nil && readErr != io.EOF {
		return fmt.Errorf("forestall: reading a filter: %w", readErr)
	}
	return damaged(why)
}
