package forestall

import (
	"sync/atomic"
	"unsafe"
)

// Filter is a Bloom filter that every Forestall client reads alike. Make one with [BuildFilter],
// a [Builder], [ParseFilter] or [ReadFilter]. It is safe for concurrent use.
type Filter struct {
	header header
	// The first bit is the most significant, as in the file. Access is atomic where it may meet
	// an IDReader's inserts.
	words []uint64
}

// MayContain returns false only if the filter does not hold key. It returns true for a key that
// has no canonical spelling; see [KeyType].
func (f *Filter) MayContain(key string) bool {
	key, ok := f.header.keyType.canonical(key)
	return !ok || f.holds(hashKey(key, f.header.seed))
}

// MayContainBytes is [Filter.MayContain] for a slice, which it does not copy.
func (f *Filter) MayContainBytes(key []byte) bool {
	// Sound, since nothing keeps the string after the call.
	return f.MayContain(unsafe.String(unsafe.SliceData(key), len(key)))
}

// KeyType returns what the filter's keys spell.
func (f *Filter) KeyType() KeyType { return f.header.keyType }

func newFilter(h header) *Filter {
	return &Filter{header: h, words: make([]uint64, h.wordCount())}
}

// holds probes three bits for each branch. Half of all bits are set, so a branch on one bit is a
// coin toss for the processor, whereas three turn away seven absent keys in eight.
func (f *Filter) holds(hash keyHash) bool {
	words, size, probes := f.words, f.header.bits, f.header.probes
	atTop := func(i uint64) uint64 {
		bit := hash.probe(i, size)
		return atomic.LoadUint64(&words[bit/64]) << (bit % 64)
	}
	i := uint64(0)
	for ; i+3 <= probes; i += 3 {
		if (atTop(i)&atTop(i+1)&atTop(i+2))>>63 == 0 {
			return false
		}
	}
	for ; i < probes; i++ {
		if atTop(i)>>63 == 0 {
			return false
		}
	}
	return true
}

// insert may run beside lookups.
func (f *Filter) insert(hash keyHash) {
	for i := range f.header.probes {
		bit := hash.probe(i, f.header.bits)
		atomic.OrUint64(&f.words[bit/64], 1<<63>>(bit%64))
	}
}
