package forestall

import (
	"sync/atomic"
	"time"
)

// writes tracks a program's own writes, which its reader may learn of late.
type writes struct {
	underWay atomic.Int64
	lastEnd  atomic.Pointer[time.Time]
}

func (w *writes) begin() { w.underWay.Add(1) }

func (w *writes) end() {
	for {
		// Reading the clock after the old value keeps an earlier end from replacing a later one.
		last, now := w.lastEnd.Load(), time.Now()
		if w.lastEnd.CompareAndSwap(last, &now) {
			break
		}
	}
	w.underWay.Add(-1)
}

// areSettled reports whether none is under way, and none has ended within lag.
func (w *writes) areSettled(lag time.Duration) bool {
	// In the order opposite to end's, so that no write falls between the two.
	if w.underWay.Load() > 0 {
		return false
	}
	last := w.lastEnd.Load()
	return last == nil || time.Since(*last) >= lag
}
