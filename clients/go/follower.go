package forestall

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"
)

const (
	idleWait = 250 * time.Millisecond
	waitMax  = 10 * time.Second
)

// follower holds the reader's rules: what to ask, and what a reply allows it to believe. It does
// no I/O, and one goroutine drives it. A mistake here is a 404 for a row that exists.
type follower struct {
	current *atomic.Pointer[claim] // Where lookups find held.

	held     *replica // The filter that answers lookups.
	next     *replica // The filter that is being replayed, to take its place.
	wanted   *offer   // The snapshot that should be downloading, to become next.
	deadline instant
	lag      time.Duration
	isIdle   bool
}

type replica struct {
	filter *Filter
	at     position
}

// poll returns the poll to send now, or false if there is nothing to feed until a download ends.
func (f *follower) poll(nonce string, now instant) (poll, bool) {
	f.swapIfReady()
	f.publish()
	if f.held == nil && f.wanted != nil {
		return poll{}, false
	}
	p := poll{nonce: nonce, sent: now, wait: min(f.current.Load().left(now)/3, waitMax)}
	if p.wait == 0 && f.isIdle {
		p.wait = idleWait
	}
	if f.held != nil {
		at := f.held.at
		if f.next != nil {
			at.seq = f.next.at.seq
		}
		p.held = &at
	}
	return p, true
}

// receive takes the body that answered the last poll. An error has ended the claim.
func (f *follower) receive(p poll, body []byte) (reply, error) {
	defer f.publish()
	r, err := parseReply(body)
	if err == nil && r.nonce != p.nonce {
		err = errors.New("the reply is to another poll; no cache may keep the feed")
	}
	if err != nil {
		f.deadline = instant{}
		return reply{}, err
	}
	f.lag = r.lag()
	f.isIdle = r.valid == 0 && len(r.added) == 0
	switch isSameEpoch := p.held != nil && p.held.epoch == r.epoch; {
	case isSameEpoch && r.continues && r.from == p.held.seq:
		f.next.apply(r)
		f.held.apply(r)
		if r.valid > 0 {
			f.deadline = p.sent.add(r.valid / 100 * 98)
		}
	case isSameEpoch && p.held.seq < f.held.at.seq:
		f.next = nil // A gap in the replay leaves the held filter as good as it was.
	default:
		f.held, f.next, f.wanted, f.deadline = nil, nil, nil, instant{}
	}
	if !f.swapIfReady() && f.next == nil && f.wanted == nil {
		f.wanted = r.offer
	}
	return r, nil
}

// downloaded ends the download of wanted. filter is nil if it failed.
func (f *follower) downloaded(filter *Filter) {
	if filter != nil {
		f.next = &replica{filter, f.wanted.at}
	}
	f.wanted = nil
}

// swapIfReady is never called during a poll, whose reply is for the snapshot that it named.
func (f *follower) swapIfReady() bool {
	if f.next == nil || f.held != nil && f.next.at.seq < f.held.at.seq {
		return false
	}
	f.held, f.next, f.isIdle = f.next, nil, false
	return true
}

func (f *follower) publish() {
	if f.held == nil {
		f.current.Store(nil)
		return
	}
	f.current.Store(&claim{f.held.filter, f.deadline, f.lag})
}

// apply adds what the replica lacks, unless it would miss some additions before the reply's.
func (rep *replica) apply(r reply) {
	if rep == nil || rep.at.seq < r.from {
		return
	}
	for ; rep.at.seq-r.from < uint64(len(r.added)); rep.at.seq++ {
		rep.filter.insert(r.added[rep.at.seq-r.from])
	}
}

// readSnapshot verifies that a file is whole, and the one that was offered.
func readSnapshot(hash uint64, file io.Reader, sizeHint int64) (*Filter, error) {
	filter, checksum, err := readFilter(file, sizeHint)
	if err == nil && checksum != hash {
		return nil, fmt.Errorf("the download is not the snapshot %016x", hash)
	}
	return filter, err
}
