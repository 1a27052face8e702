package forestall

import (
	"cmp"
	"fmt"
	"slices"
)

// DefaultRate is the false-positive rate that Forestall's own commands use unless told otherwise.
const DefaultRate = 0.001

// FilterOptions are a new filter's lesser settings. The zero value is ready to use.
type FilterOptions struct {
	// KeyType says what the keys spell. The default is [KeyText].
	KeyType KeyType
	// Seed seeds the hash. It must be below 2^53.
	Seed uint64
}

// BuildFilter makes a filter of keys, which about the share rate of other keys will pass.
func BuildFilter(keys []string, rate float64, options FilterOptions) (*Filter, error) {
	builder, err := NewBuilder(rate, options)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		if err := builder.Add(key); err != nil {
			return nil, err
		}
	}
	return builder.Build()
}

// Builder collects keys, and then makes a [Filter] of the right size for them. Until then it holds
// a 16-byte hash of each. It is not safe for concurrent use.
type Builder struct {
	rate    float64
	options FilterOptions
	hashes  []keyHash
}

// NewBuilder starts a filter with the false-positive rate given, which is from 1e-30 to below 1.
func NewBuilder(rate float64, options FilterOptions) (*Builder, error) {
	options.KeyType = cmp.Or(options.KeyType, KeyText)
	if _, err := planHeader(0, rate, options); err != nil {
		return nil, err
	}
	return &Builder{rate: rate, options: options}, nil
}

// Add adds a key, or fails if it has no canonical spelling. Neither order nor repeats change the
// result.
func (b *Builder) Add(key string) error {
	canonical, ok := b.options.KeyType.canonical(key)
	if !ok {
		return fmt.Errorf("forestall: %.100q is not a canonical %s; mend it, or use the key type text",
			key, b.options.KeyType)
	}
	if len(b.hashes) == cap(b.hashes) {
		// Memory follows the distinct keys. Room for as many again keeps the sorting rare.
		b.dropRepeats()
		b.hashes = slices.Grow(b.hashes, len(b.hashes))
	}
	b.hashes = append(b.hashes, hashKey(canonical, b.options.Seed))
	return nil
}

// Build makes a filter of the distinct keys so far. It fails if that needs more than 2^36 bits.
func (b *Builder) Build() (*Filter, error) {
	b.dropRepeats()
	header, err := planHeader(uint64(len(b.hashes)), b.rate, b.options)
	if err != nil {
		return nil, err
	}
	filter := newFilter(header)
	for _, hash := range b.hashes {
		filter.insert(hash)
	}
	return filter, nil
}

func (b *Builder) dropRepeats() {
	slices.SortFunc(b.hashes, func(x, y keyHash) int {
		if x.h1 != y.h1 {
			return cmp.Compare(x.h1, y.h1)
		}
		return cmp.Compare(x.h2, y.h2)
	})
	b.hashes = slices.Compact(b.hashes)
}
