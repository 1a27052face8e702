package forestall

import "strings"

// KeyType says what a filter's keys spell.
//
// A database may take 042 for the id 42. So each type has one canonical spelling, and a key that
// is spelled otherwise is never called absent.
type KeyType string

// The key types, as files name them.
const (
	KeyText KeyType = "text" // Any bytes, compared as they are.
	KeyInt  KeyType = "int"  // Decimal integers, without a plus sign or leading zeros.
	KeyUUID KeyType = "uuid" // UUIDs with dashes, in either case.
)

func (t KeyType) isKnown() bool {
	return t == KeyText || t == KeyInt || t == KeyUUID
}

// canonical returns the spelling of key that a filter of this type holds, if it has one.
func (t KeyType) canonical(key string) (string, bool) {
	switch t {
	case KeyInt:
		return key, isPlainInteger(key)
	case KeyUUID:
		return canonicalUUID(key)
	default:
		return key, true
	}
}

func isPlainInteger(key string) bool {
	digits := strings.TrimPrefix(key, "-")
	if digits == "" || digits[0] == '0' {
		return key == "0"
	}
	for i := range len(digits) {
		if digits[i]-'0' > 9 {
			return false
		}
	}
	return true
}

func canonicalUUID(key string) (string, bool) {
	if len(key) != 36 || key[8] != '-' || key[13] != '-' || key[18] != '-' || key[23] != '-' {
		return "", false
	}
	a, b := uint64At(key, 0), uint32At(key, 9)<<32|uint32At(key, 14)
	c, d := uint32At(key, 19)<<32|uint32At(key, 24), uint64At(key, 28)
	if hexDigits(a)&hexDigits(b)&hexDigits(c)&hexDigits(d) != 0x80*eachByte {
		return "", false
	}
	// Of the hexadecimal digits, only the capitals lack this bit.
	if a&b&c&d&(0x20*eachByte) != 0x20*eachByte {
		return strings.ToLower(key), true
	}
	return key, true
}

const eachByte = 0x0101010101010101

// hexDigits sets the top bit of all eight bytes only if all are hexadecimal digits. Adding
// 0x80-c to an ASCII byte sets its top bit if it is c or above.
func hexDigits(eight uint64) uint64 {
	lower := eight | 0x20*eachByte
	digits := (eight + (0x80-'0')*eachByte) &^ (eight + (0x7f-'9')*eachByte)
	letters := (lower + (0x80-'a')*eachByte) &^ (lower + (0x7f-'f')*eachByte)
	return (digits | letters) &^ eight & (0x80 * eachByte)
}
