package forestall

import "math/bits"

// keyHash is all that a filter needs of a key: its XXH64 under the seed, and under the seed plus 1.
type keyHash struct{ h1, h2 uint64 }

// XXH64's constants.
const (
	prime1 = 0x9e3779b185ebca87
	prime2 = 0xc2b2ae3d27d4eb4f
	prime3 = 0x165667b19e3779f9
	prime4 = 0x85ebca77c2b2ae63
	prime5 = 0x27d4eb2f165667c5
)

// hashKey works out both hashes in one pass. The xxhash package takes a seed only through its
// streaming digest, and two of those make a lookup slower than in bits-and-blooms/bloom. The tests
// hold this function to that package.
func hashKey(key string, seed uint64) keyHash {
	h1, h2, length := seed+prime5, seed+1+prime5, uint64(len(key))
	if len(key) >= 32 {
		h1, h2 = hashStripes(key, seed)
		key = key[len(key)&^31:]
	}
	h1, h2 = h1+length, h2+length
	for ; len(key) >= 8; key = key[8:] {
		lane := round(0, uint64At(key, 0))
		h1 = bits.RotateLeft64(h1^lane, 27)*prime1 + prime4
		h2 = bits.RotateLeft64(h2^lane, 27)*prime1 + prime4
	}
	if len(key) >= 4 {
		lane := uint32At(key, 0) * prime1
		h1 = bits.RotateLeft64(h1^lane, 23)*prime2 + prime3
		h2 = bits.RotateLeft64(h2^lane, 23)*prime2 + prime3
		key = key[4:]
	}
	for i := range len(key) {
		lane := uint64(key[i]) * prime5
		h1 = bits.RotateLeft64(h1^lane, 11) * prime1
		h2 = bits.RotateLeft64(h2^lane, 11) * prime1
	}
	return keyHash{avalanche(h1), avalanche(h2)}
}

// hashStripes takes in every whole 32 bytes of key.
func hashStripes(key string, seed uint64) (h1, h2 uint64) {
	a1, b1, c1, d1 := seed+prime1+prime2, seed+prime2, seed, seed-prime1
	a2, b2, c2, d2 := a1+1, b1+1, c1+1, d1+1
	for ; len(key) >= 32; key = key[32:] {
		lane := uint64At(key, 0)
		a1, a2 = round(a1, lane), round(a2, lane)
		lane = uint64At(key, 8)
		b1, b2 = round(b1, lane), round(b2, lane)
		lane = uint64At(key, 16)
		c1, c2 = round(c1, lane), round(c2, lane)
		lane = uint64At(key, 24)
		d1, d2 = round(d1, lane), round(d2, lane)
	}
	h1, h2 = converge(a1, b1, c1, d1), converge(a2, b2, c2, d2)
	return merge(merge(merge(merge(h1, a1), b1), c1), d1), merge(merge(merge(merge(h2, a2), b2), c2), d2)
}

func round(sum, lane uint64) uint64 { return bits.RotateLeft64(sum+lane*prime2, 31) * prime1 }

func converge(a, b, c, d uint64) uint64 {
	return bits.RotateLeft64(a, 1) + bits.RotateLeft64(b, 7) + bits.RotateLeft64(c, 12) + bits.RotateLeft64(d, 18)
}

func merge(h, sum uint64) uint64 { return (h^round(0, sum))*prime1 + prime4 }

func avalanche(h uint64) uint64 {
	h = (h ^ h>>33) * prime2
	h = (h ^ h>>29) * prime3
	return h ^ h>>32
}

// probe returns the bit that the key's probe number i looks at.
func (h keyHash) probe(i, size uint64) uint64 { return (h.h1 + i*h.h2) % size }

// uint64At and uint32At read little-endian numbers. Each compiles to one load.
func uint64At(s string, i int) uint64 {
	s = s[i : i+8]
	return uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
		uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
}

func uint32At(s string, i int) uint64 {
	s = s[i : i+4]
	return uint64(uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16 | uint32(s[3])<<24)
}
