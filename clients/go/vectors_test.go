package forestall

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"
)

// vectors reads one list of a file in spec/vectors.
func vectors[T any](t *testing.T, file, list string) []T {
	t.Helper()
	text, err := os.ReadFile("../../spec/vectors/" + file + ".json")
	var lists map[string]json.RawMessage
	var cases []T
	if err := errors.Join(err, json.Unmarshal(text, &lists), json.Unmarshal(lists[list], &cases)); err != nil || len(cases) == 0 {
		t.Fatalf("%s has no %s: %v", file, list, err)
	}
	return cases
}

func TestSizeVectors(t *testing.T) {
	for _, c := range vectors[struct {
		N, M, K uint64
		P       float64
	}](t, "portable", "sizes") {
		h, err := planHeader(c.N, c.P, FilterOptions{KeyType: KeyText})
		if err != nil || h.bits != c.M || h.probes != c.K {
			t.Errorf("%+v: got %+v, %v", c, h, err)
		}
	}
}

func TestHashVectors(t *testing.T) {
	for _, c := range vectors[struct {
		Key, H1, H2 string
		S, M, K     uint64
		Bits        []uint64
	}](t, "portable", "hashes") {
		hash := hashKey(c.Key, c.S)
		if got := fmt.Sprintf("%016x%016x", hash.h1, hash.h2); got != c.H1+c.H2 {
			t.Errorf("%+v: got %s", c, got)
		}
		var bits []uint64
		for i := range c.K {
			bits = append(bits, hash.probe(i, c.M))
		}
		if !slices.Equal(bits, c.Bits) {
			t.Errorf("%+v: got %v", c, bits)
		}
	}
	for _, c := range vectors[struct {
		Key, Added string
		S          uint64
	}](t, "ids", "additions") {
		added := parseAdditions(parseObject([]byte(`{"added":"` + c.Added + `"}`)))
		if !slices.Equal(added, []keyHash{hashKey(c.Key, c.S)}) {
			t.Errorf("%+v: got %x", c, added)
		}
	}
}

func TestSpellingVectors(t *testing.T) {
	check := func(keyType KeyType, key string, want *string) {
		if got, ok := keyType.canonical(key); ok != (want != nil) || ok && got != *want {
			t.Errorf("%s %q: got %q, %v", keyType, key, got, ok)
		}
	}
	type spelling struct {
		Type      KeyType
		Key, ID   string
		Canonical *string
		LookedUp  *string `json:"looked_up"`
	}
	for _, c := range vectors[spelling](t, "portable", "spellings") {
		check(c.Type, c.Key, c.Canonical)
	}
	for _, c := range vectors[spelling](t, "ids", "spellings") {
		check(c.Type, c.ID, c.LookedUp)
	}
}

type fileVector struct {
	Name, File      string
	Members, Absent []string
	P               float64
	S               uint64
	Key             KeyType
}

func TestBuiltVectors(t *testing.T) {
	for _, c := range vectors[fileVector](t, "portable", "built") {
		filter, err := BuildFilter(c.Members, c.P, FilterOptions{KeyType: c.Key, Seed: c.S})
		if err != nil || string(filter.Bytes()) != c.File {
			t.Errorf("%s: another file, or %v", c.Name, err)
		}
	}
}

func TestReadableVectors(t *testing.T) {
	for _, c := range append(vectors[fileVector](t, "portable", "readable"), vectors[fileVector](t, "portable", "built")...) {
		filter, err := ReadFilter(iotest.OneByteReader(strings.NewReader(c.File)))
		if err != nil {
			t.Fatalf("%s: %v", c.Name, err)
		}
		for _, key := range append(c.Members, c.Absent...) {
			want := slices.Contains(c.Members, key)
			if filter.MayContain(key) != want || filter.MayContainBytes([]byte(key)) != want {
				t.Errorf("%s: %q should give %v", c.Name, key, want)
			}
		}
	}
}

func TestRefusedVectors(t *testing.T) {
	for _, c := range vectors[fileVector](t, "portable", "refused") {
		if _, err := ParseFilter([]byte(c.File)); !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrUnknownVersion) {
			t.Errorf("%s: got %v", c.Name, err)
		}
	}
}

func TestReplyVectors(t *testing.T) {
	for list, isSound := range map[string]bool{"readable": true, "refused": false} {
		for _, c := range vectors[struct{ About, Body string }](t, "ids", list) {
			if _, err := parseReply([]byte(c.Body)); (err == nil) != isSound {
				t.Errorf("%s, %s: got %v", list, c.About, err)
			}
		}
	}
}

type step struct {
	AtMs            int64 `json:"at_ms"`
	Poll            json.RawMessage
	Reply, Download *string
	File            string
	Absent, Maybe   []string
}

func TestStoryVectors(t *testing.T) {
	for _, story := range vectors[struct {
		About string
		Steps []step
	}](t, "ids", "stories") {
		t.Run(story.About, func(t *testing.T) { tell(t, story.Steps) })
	}
}

func tell(t *testing.T, steps []step) {
	f := follower{current: new(atomic.Pointer[claim])}
	var sent poll
	for i, s := range steps {
		now := instant{}.add(time.Duration(s.AtMs) * time.Millisecond)
		switch {
		case s.Poll != nil:
			var ok bool
			sent, ok = f.poll("n", now)
			got, want := "null", new(bytes.Buffer)
			if at := sent.held; at != nil {
				got = fmt.Sprintf(`{"epoch":%q,"snapshot":%d,"seq":%d}`, at.epoch, at.snapshot, at.seq)
			}
			if err := json.Compact(want, s.Poll); err != nil || !ok || got != want.String() {
				t.Fatalf("step %d: got %s, %v; want %s", i, got, ok, want)
			}
		case s.Reply != nil:
			_, _ = f.receive(sent, []byte(*s.Reply)) // A refusal shows in the later steps.
		case s.Download != nil:
			if f.wanted == nil || fmt.Sprintf("%016x", f.wanted.hash) != *s.Download {
				t.Fatalf("step %d: downloading %+v", i, f.wanted)
			}
			filter, _ := readSnapshot(f.wanted.hash, strings.NewReader(s.File), 0)
			f.downloaded(filter)
		}
		for _, id := range append(s.Absent, s.Maybe...) {
			if got := f.current.Load().check(id, func() instant { return now }); (got == Absent) != slices.Contains(s.Absent, id) {
				t.Errorf("step %d: %q is %v", i, id, got)
			}
		}
	}
}
