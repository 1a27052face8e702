package forestall

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/cespare/xxhash/v2"
)

func numbers(from, to int) []string {
	var keys []string
	for i := from; i < to; i++ {
		keys = append(keys, strconv.Itoa(i))
	}
	return keys
}

func mustBuild(t testing.TB, keys []string, options FilterOptions) *Filter {
	t.Helper()
	filter, err := BuildFilter(keys, DefaultRate, options)
	if err != nil {
		t.Fatal(err)
	}
	return filter
}

func TestALargeFilterSurvivesItsFileAndKeepsItsRate(t *testing.T) {
	keys := numbers(0, 50_000)
	file := mustBuild(t, append(keys, keys[:999]...), FilterOptions{KeyType: KeyInt}).Bytes()
	filter, err := ReadFilter(bytes.NewReader(file))
	if err != nil || filter.header.keys != 50_000 || filter.header.rate != DefaultRate || !bytes.Equal(filter.Bytes(), file) {
		t.Fatalf("another filter, or %v", err)
	}
	passed := 0
	for i, key := range numbers(0, 150_000) {
		if filter.MayContain(key) {
			passed++
		} else if i < len(keys) {
			t.Fatalf("%s is absent", key)
		}
	}
	if wrong := passed - len(keys); wrong < 50 || wrong > 200 {
		t.Errorf("%d of 100,000 absent keys passed", wrong)
	}
}

func TestBitsPast32BitsAreReached(t *testing.T) {
	filter := newFilter(header{bits: 1<<32 + 1<<28, probes: 200})
	hash := hashKey("a", 0)
	filter.insert(hash)
	high := 0
	for i := range filter.header.probes {
		bit := hash.probe(i, filter.header.bits)
		high += int(bit >> 32 & (filter.words[bit/64] >> (63 - bit%64)))
	}
	if high == 0 || !filter.holds(hash) {
		t.Errorf("%d high bits are set", high)
	}
}

func TestKeysOfEveryLengthHashAsTheLibraryHashesThem(t *testing.T) {
	seed := rand.Uint64()
	random := rand.New(rand.NewPCG(seed, 0))
	var key []byte
	for ; len(key) < 300; key = append(key, byte(random.Uint32())) {
		first, second := xxhash.NewWithSeed(seed), xxhash.NewWithSeed(seed+1)
		_, _ = io.MultiWriter(first, second).Write(key)
		if hashKey(string(key), seed) != (keyHash{first.Sum64(), second.Sum64()}) {
			t.Fatalf("seed %d, %d bytes", seed, len(key))
		}
	}
}

func TestEveryByteAtEveryPlaceOfAUUID(t *testing.T) {
	form := regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)
	for i := range 36 * 256 {
		key := []byte("09afe567-e89b-12d3-a456-42661417f0a9")
		key[i/256] = byte(i)
		got, ok := KeyUUID.canonical(string(key))
		if ok != form.Match(key) || ok && got != strings.ToLower(string(key)) {
			t.Fatalf("%q: got %q, %v", key, got, ok)
		}
	}
}

func TestBadSettingsAndKeysAreRefused(t *testing.T) {
	for want, c := range map[string]struct {
		rate    float64
		options FilterOptions
	}{
		"not 0":     {rate: 0},
		"not 1":     {rate: 1},
		"not NaN":   {rate: math.NaN()},
		"2^53":      {0.01, FilterOptions{Seed: 1 << 53}},
		`"integer"`: {0.01, FilterOptions{KeyType: "integer"}},
		`"042"`:     {0.01, FilterOptions{KeyType: KeyInt}},
	} {
		if _, err := BuildFilter([]string{"042"}, c.rate, c.options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %s in it", err, want)
		}
	}
}

func TestARefusalNamesItsCause(t *testing.T) {
	file := string(mustBuild(t, nil, FilterOptions{}).Bytes())
	for want, text := range map[string]string{
		"UTF-16":    "\xff\xfe{\x00",
		"64 KiB":    "{" + strings.Repeat(" ", 1<<16) + file[1:],
		"upgrade":   `{"version":"forestall-2"}` + "\n",
		`"m" must`:  strings.Replace(file, `"m"`, `"M"`, 1),
		"cut short": file[:len(file)-9],
	} {
		if _, err := ParseFilter([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %s in it", err, want)
		}
	}
	broken := io.MultiReader(strings.NewReader(file[:999]), iotest.ErrReader(io.ErrClosedPipe))
	if _, err := ReadFilter(broken); !errors.Is(err, io.ErrClosedPipe) || errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestAHeaderAloneCannotTakeGigabytes(t *testing.T) {
	file := bytes.Replace(mustBuild(t, nil, FilterOptions{}).Bytes(), []byte(`"m":32771`), []byte(`"m":68719476736`), 1)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := ParseFilter(file)
	runtime.ReadMemStats(&after)
	if taken := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, ErrDamaged) || taken > 100<<20 {
		t.Errorf("got %v, with %d bytes", err, taken)
	}
}

func TestLookupsAllocateNothing(t *testing.T) {
	filter, key := mustBuild(t, nil, FilterOptions{}), []byte(strings.Repeat("long ", 20))
	if count := testing.AllocsPerRun(1000, func() { filter.MayContainBytes(key) }); count != 0 {
		t.Errorf("%v allocations", count)
	}
}

func FuzzAFileThatOpensHoldsItsKeys(f *testing.F) {
	keys := numbers(0, 9)
	f.Add(mustBuild(f, keys, FilterOptions{}).Bytes())
	f.Fuzz(func(t *testing.T, file []byte) {
		filter, err := ParseFilter(file)
		for _, key := range keys {
			if err == nil && !filter.MayContain(key) {
				t.Errorf("%s is absent", key)
			}
		}
	})
}
