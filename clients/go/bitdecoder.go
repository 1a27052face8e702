package forestall

// sextets gives each Base64 character's value. Any other character is damage, which must never
// make a key absent, so it has every bit set.
var sextets = func() (table [256]byte) {
	for i := range table {
		table[i] = 0x3f
	}
	for value, character := range "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/" {
		table[character] = byte(value)
	}
	return table
}()

// bitDecoder packs a second line into words as it arrives. Its memory follows the text that it has
// been given, since a damaged header may ask for gigabytes.
type bitDecoder struct {
	words          []uint64
	wordCount      uint64
	charactersLeft uint64
	partial        uint64 // The next word, as far as it has come.
	filled         uint
}

func newBitDecoder(h header, sizeHint int64) *bitDecoder {
	room := min(h.wordCount(), uint64(max(sizeHint, 0))/10+1024)
	return &bitDecoder{
		words:          make([]uint64, 0, room),
		wordCount:      h.wordCount(),
		charactersLeft: (h.bits + 5) / 6,
	}
}

func (d *bitDecoder) write(text []byte) {
	text = text[:min(uint64(len(text)), d.charactersLeft)]
	d.charactersLeft -= uint64(len(text))
	partial, filled := d.partial, d.filled
	for _, character := range text {
		sextet := uint64(sextets[character]) << 58
		partial |= sextet >> filled
		if filled += 6; filled >= 64 {
			d.push(partial)
			filled -= 64
			partial = sextet << (6 - filled)
		}
	}
	d.partial, d.filled = partial, filled
}

func (d *bitDecoder) push(word uint64) {
	if len(d.words) == cap(d.words) {
		d.words = append(make([]uint64, 0, min(d.wordCount, 2*uint64(len(d.words)))), d.words...)
	}
	d.words = append(d.words, word)
}

func (d *bitDecoder) finish() []uint64 {
	if uint64(len(d.words)) < d.wordCount {
		d.push(d.partial)
	}
	return d.words
}
