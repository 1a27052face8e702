package forestall

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
)

const (
	formatVersion = "forestall-1"
	rateMin       = 1e-30
	bitsMin       = 1 << 15 // Double hashing errs far above its plan in smaller filters.
	bitsMax       = 1 << 36
	bitsMaxPrime  = bitsMax + 31 // What a writer rounds that up to.
)

// header is a filter's first line, apart from the checksum.
type header struct {
	keys, bits, probes, seed uint64
	rate                     float64
	keyType                  KeyType
}

// planHeader sizes a filter. Every writer does this arithmetic in the same order, and in doubles.
func planHeader(keys uint64, rate float64, options FilterOptions) (header, error) {
	ln2 := float64(math.Ln2)
	ideal := -float64(keys) * math.Log(rate) / (ln2 * ln2)
	switch {
	case !(rate >= rateMin && rate < 1):
		return header{}, fmt.Errorf("forestall: a rate must be from 1e-30 to below 1, not %v", rate)
	case options.Seed > numberMax:
		return header{}, fmt.Errorf("forestall: a seed must be below 2^53, not %d", options.Seed)
	case !options.KeyType.isKnown():
		return header{}, fmt.Errorf("forestall: a key type is text, int or uuid, not %q", options.KeyType)
	case ideal > bitsMax:
		return header{}, fmt.Errorf("forestall: %d keys need over 2^36 bits; raise the rate", keys)
	}
	bits := max(uint64(math.Ceil(ideal)), bitsMin)
	for !new(big.Int).SetUint64(bits).ProbablyPrime(0) { // Exact below 2^64.
		bits++
	}
	probes := uint64(max(1, math.Round(-math.Log(rate)/ln2)))
	return header{keys, bits, probes, options.Seed, rate, options.KeyType}, nil
}

// parseHeader also returns the checksum that the line claims.
func parseHeader(line []byte) (header, uint64, error) {
	top := parseObject(line)
	if version := top.text("version"); top.err() == nil && version != formatVersion {
		return header{}, 0, fmt.Errorf("%w: %.40q; upgrade this client", ErrUnknownVersion, version)
	}
	bloom, extras := top.object("bloom"), top.object("forestall")
	h := header{
		keys:    bloom.integer("n", 0, math.MaxUint64),
		rate:    bloom.float("p"),
		bits:    bloom.integer("m", 1, bitsMaxPrime),
		probes:  bloom.integer("k", 1, math.MaxUint8),
		seed:    bloom.integer("s", 0, math.MaxUint64),
		keyType: KeyType(extras.text("key")),
	}
	checksum := extras.hash("xxh64")
	if err := top.err(); err != nil {
		return header{}, 0, damaged("in its header, " + err.Error())
	}
	if !h.keyType.isKnown() {
		return header{}, 0, fmt.Errorf("%w: it has %.40q keys; upgrade this client",
			ErrUnknownVersion, h.keyType)
	}
	return h, checksum, nil
}

func (h header) line(checksum uint64) string {
	return fmt.Sprintf(
		`{"version":%q,"bloom":{"n":%d,"p":%s,"m":%d,"k":%d,"s":%d},"forestall":{"key":%q,"xxh64":"%016x"}}`,
		formatVersion, h.keys, formatRate(h.rate), h.bits, h.probes, h.seed, h.keyType, checksum)
}

// formatRate spells a rate as every writer does: 0.00001, and below that 1e-6.
func formatRate(rate float64) string {
	if rate >= 1e-5 {
		return strconv.FormatFloat(rate, 'f', -1, 64)
	}
	return strings.Replace(strconv.FormatFloat(rate, 'e', -1, 64), "e-0", "e-", 1)
}

// newChecksum returns a digest that has yet to be given the second line's text.
func (h header) newChecksum() *xxhash.Digest {
	var parameters []byte
	for _, number := range []uint64{h.keys, math.Float64bits(h.rate), h.bits, h.probes, h.seed} {
		parameters = binary.LittleEndian.AppendUint64(parameters, number)
	}
	return xxhash.NewWithSeed(xxhash.Sum64(append(parameters, h.keyType...)))
}

func (h header) wordCount() uint64 { return (h.bits + 63) / 64 }
