package forestall

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// numberMax is the largest integer that JavaScript reads exactly.
const numberMax = 1<<53 - 1

// object reads the fields of a JSON object, and keeps the first error. Decoding into a struct
// would not do: that takes "M" for "m", and a missing field for zero.
type object struct {
	fields map[string]json.RawMessage
	first  *error
}

func parseObject(text []byte) object {
	o := object{first: new(error)}
	if !utf8.Valid(text) || json.Unmarshal(text, &o.fields) != nil || o.fields == nil {
		*o.first = errors.New("the text is not a JSON object")
	}
	return o
}

func (o object) err() error { return *o.first }

func (o object) require(isSound bool, name, kind string) {
	if !isSound && *o.first == nil {
		*o.first = fmt.Errorf("%q must be %s", name, kind)
	}
}

func (o object) has(name string) bool {
	value, ok := o.fields[name]
	return ok && string(value) != "null"
}

func (o object) decode(name, kind string, into any) {
	o.require(o.has(name) && json.Unmarshal(o.fields[name], into) == nil, name, kind)
}

func (o object) object(name string) object {
	inner := object{first: o.first}
	o.decode(name, "an object", &inner.fields)
	return inner
}

func (o object) text(name string) (text string) {
	o.decode(name, "a string", &text)
	return text
}

func (o object) float(name string) (number float64) {
	o.decode(name, "a number", &number)
	return number
}

func (o object) integer(name string, least, most uint64) uint64 {
	number, err := strconv.ParseUint(string(o.fields[name]), 10, 64)
	if err != nil || number < least || number > most {
		o.require(false, name, fmt.Sprintf("an integer from %d to %d", least, most))
	}
	return number
}

func (o object) number(name string) uint64 { return o.integer(name, 0, numberMax) }

func (o object) word(name string) string {
	text := o.text(name)
	o.require(isWord(text), name, wordRule)
	return text
}

func (o object) hash(name string) uint64 {
	hash, ok := parseHash(o.text(name))
	o.require(ok, name, "16 hexadecimal digits in lower case")
	return hash
}

const wordRule = "1 to 64 ASCII letters, digits, '.', '_' and '-', with no '.' first"

// isWord reports whether text can name a set, a reader, a ticket or an epoch.
func isWord(text string) bool {
	const allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"
	return len(text) >= 1 && len(text) <= 64 && text[0] != '.' && strings.Trim(text, allowed) == ""
}

func parseHash(digits string) (uint64, bool) {
	hash, err := strconv.ParseUint(digits, 16, 64)
	return hash, err == nil && len(digits) == 16 && digits == strings.ToLower(digits)
}
