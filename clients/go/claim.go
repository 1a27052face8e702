package forestall

import (
	"time"
	"unicode/utf8"
)

// Answer is what an [IDReader] knows of an id. Every answer but [Absent] means "maybe".
type Answer int

// The answers.
const (
	NoClaim     Answer = iota // The reader has no filter yet, or its claim has ended.
	Absent                    // The set does not hold the id.
	Passes                    // The id is in the set, or a false positive.
	OddSpelling               // The id has no canonical spelling, so the filter was not asked.
)

// String returns "no claim", "absent", "passes" or "odd spelling".
func (a Answer) String() string {
	switch a {
	case Absent:
		return "absent"
	case Passes:
		return "passes"
	case OddSpelling:
		return "odd spelling"
	default:
		return "no claim"
	}
}

// claim is a filter and the time until which it may say "absent": all that a lookup touches.
// A new one is published after each reply, so a deadline is never seen before its additions.
type claim struct {
	filter   *Filter
	deadline instant
	lag      time.Duration // For how long after its commit a row may be called absent.
}

// check reads the clock only if the filter lacks the id. A nil claim has no filter.
func (c *claim) check(id string, now func() instant) Answer {
	if c == nil {
		return NoClaim
	}
	header := &c.filter.header
	key, ok := header.keyType.canonical(id)
	switch {
	case !ok, header.keyType == KeyText && !utf8.ValidString(key):
		return OddSpelling
	case c.filter.holds(hashKey(key, header.seed)):
		return Passes
	case c.left(now()) > 0:
		return Absent
	default:
		return NoClaim
	}
}

// hasKnownStem reports whether what comes before any of the dots in id may be an id, with a format
// after it, as in post-6.json.
func (c *claim) hasKnownStem(id string) bool {
	const dotsMax = 8
	dots := 0
	for at := 1; at < len(id); at++ {
		if id[at] != '.' {
			continue
		}
		dots++
		if dots > dotsMax || c.check(id[:at], clock) != Absent {
			return true
		}
	}
	return false
}

func (c *claim) left(now instant) time.Duration {
	if c == nil {
		return 0
	}
	return max(0, min(c.deadline.steady-now.steady, c.deadline.wall-now.wall))
}

// instant is a moment on two clocks. The steady one may stand still while the machine is
// suspended, and the wall clock may be set back, so a claim ends when either says so.
type instant struct{ steady, wall time.Duration }

var processStart = time.Now()

func clock() instant {
	now := time.Now()
	return instant{now.Sub(processStart), time.Duration(now.UnixNano())}
}

func (i instant) add(d time.Duration) instant { return instant{i.steady + d, i.wall + d} }
