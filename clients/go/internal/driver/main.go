// Command driver puts the client's public API on the command line, for the conformance runs.
// clients/conformance/README.md defines it.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"forestall.invalid/forestall"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 1 && args[0] == "commands":
		_, err := fmt.Println("build\nquery\nfollow")
		return err
	case len(args) == 6 && args[0] == "build":
		return build(args[1], args[2], args[3], args[4], args[5])
	case len(args) == 3 && args[0] == "query":
		return query(args[1], args[2])
	case len(args) == 2 && args[0] == "follow":
		return follow(args[1], "")
	case len(args) == 3 && args[0] == "follow":
		return follow(args[1], args[2])
	default:
		return errors.New("usage: commands | build KEYS OUT TYPE RATE SEED | query FILTER KEYS | follow URL [NAME]")
	}
}

func readKeys(path string) ([]string, error) {
	text, err := os.ReadFile(path)
	if err != nil || len(text) == 0 {
		return nil, err
	}
	return strings.Split(strings.TrimSuffix(string(text), "\n"), "\n"), nil
}

func build(keysPath, out, keyType, rateText, seedText string) error {
	rate, err := strconv.ParseFloat(rateText, 64)
	if err != nil {
		return err
	}
	seed, err := strconv.ParseUint(seedText, 10, 64)
	if err != nil {
		return err
	}
	keys, err := readKeys(keysPath)
	if err != nil {
		return err
	}
	options := forestall.FilterOptions{KeyType: forestall.KeyType(keyType), Seed: seed}
	filter, err := forestall.BuildFilter(keys, rate, options)
	if err != nil {
		return err
	}
	return os.WriteFile(out, filter.Bytes(), 0o666)
}

func query(filterPath, keysPath string) error {
	file, err := os.Open(filterPath)
	if err != nil {
		return err
	}
	defer file.Close()
	filter, err := forestall.ReadFilter(file)
	if err != nil {
		return err
	}
	keys, err := readKeys(keysPath)
	if err != nil {
		return err
	}
	answers := make([]byte, len(keys))
	for i, key := range keys {
		answers[i] = '0'
		if filter.MayContain(key) {
			answers[i] = '1'
		}
	}
	_, err = fmt.Printf("%s\n", answers)
	return err
}

func follow(setURL, name string) error {
	options := forestall.ReaderOptions{Token: os.Getenv("FORESTALL_READ_TOKEN"), Register: name}
	reader, err := forestall.NewIDReader(setURL, options)
	if err != nil {
		return err
	}
	defer reader.Close()
	writer, err := forestall.NewIDWriter([]string{setURL}, forestall.WriterOptions{Token: os.Getenv("FORESTALL_TOKEN")})
	if err != nil {
		return err
	}
	defer writer.Close()
	for in := bufio.NewReader(os.Stdin); ; {
		line, err := in.ReadString('\n')
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		fmt.Println(obey(reader, writer, strings.Split(strings.TrimSuffix(line, "\n"), " ")))
	}
}

var letters = map[forestall.Answer]byte{
	forestall.Absent: 'A', forestall.Passes: 'P', forestall.OddSpelling: 'O', forestall.NoClaim: 'N',
}

func obey(reader *forestall.IDReader, writer *forestall.IDWriter, words []string) string {
	ctx, command, args := context.Background(), words[0], words[1:]
	switch {
	case command == "check":
		answers := make([]byte, len(args))
		for i, id := range args {
			answers[i] = letters[reader.Check(id)]
		}
		return string(answers)
	case command == "status":
		s := reader.Status()
		return fmt.Sprintf(`{"claim_ms":%d,"absent":%d,"downloads":%d,"failures":%d}`,
			s.Claim.Milliseconds(), s.Absent, s.Downloads, s.Failures)
	case command == "announce" && len(args) > 0:
		return outcome(writer.Announce(ctx, forestall.Ticket(args[0]), args[1:]...))
	case command == "committed":
		return outcome(writer.AnnounceCommitted(ctx, args...))
	case command == "done" && len(args) == 1:
		return outcome(writer.Done(ctx, forestall.Ticket(args[0])))
	default:
		return "error unknown command"
	}
}

func outcome(err error) string {
	if err != nil {
		return "error " + err.Error()
	}
	return "ok"
}
