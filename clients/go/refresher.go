package forestall

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

const (
	pollPatience     = 5 * time.Second // Beyond the time for which the poll may be held.
	downloadPatience = 30 * time.Second
	leavePatience    = 250 * time.Millisecond
	pauseMin         = 25 * time.Millisecond
	pollPauseMax     = time.Second
	downloadPauseMax = 30 * time.Second
)

// refresher carries a follower's polls and downloads over HTTP. Downloads run beside the polls,
// and are collected between them, so the follower needs no lock.
type refresher struct {
	reader    *IDReader
	publisher *publisher
	name      string

	follower      follower
	download      *download
	pollPause     time.Duration
	downloadPause time.Duration // Only the one download under way touches it.
}

type download struct {
	hash   uint64
	cancel context.CancelFunc
	result chan *Filter // Nil, if it failed.
}

// run follows the feed until ctx ends.
func (r *refresher) run(ctx context.Context) {
	r.follower.current = &r.reader.current
	for ctx.Err() == nil {
		if r.download != nil && len(r.download.result) > 0 {
			r.collectDownload()
		}
		if p, ok := r.follower.poll(randomWord(8), clock()); !ok {
			r.collectDownload()
		} else if err := r.exchange(ctx, p); err != nil {
			r.fail(ctx, err, &r.pollPause, pollPauseMax)
		} else {
			r.pollPause = 0
			r.steerDownload(ctx)
		}
	}
	r.reader.current.Store(nil)
	r.abandonDownload()
	if r.name != "" {
		// If this fails, writers wait out the lease.
		leave := map[string]any{"reader": r.name}
		_ = r.publisher.post(context.WithoutCancel(ctx), "leave", leave, 1, leavePatience)
	}
	r.publisher.closeIdle()
}

func (r *refresher) exchange(ctx context.Context, p poll) error {
	body, err := r.publisher.call(ctx, p.route(r.name), nil, p.wait+pollPatience)
	if err != nil {
		return err
	}
	reply, err := r.follower.receive(p, body)
	if err != nil {
		return err
	}
	var why error
	if reply.why != "" {
		why = r.publisher.blame(errors.New(printable(reply.why)))
	}
	r.reader.noteReply(reply.valid > 0, r.follower.wanted != nil, why)
	return nil
}

// steerDownload makes the download under way the one that the follower wants.
func (r *refresher) steerDownload(ctx context.Context) {
	wanted := r.follower.wanted
	if r.download != nil && wanted != nil && r.download.hash == wanted.hash {
		return
	}
	r.abandonDownload()
	if wanted == nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	d := &download{wanted.hash, cancel, make(chan *Filter, 1)}
	r.download = d
	go func() {
		defer cancel()
		filter, err := r.publisher.download(ctx, d.hash, downloadPatience)
		if err != nil {
			r.fail(ctx, err, &r.downloadPause, downloadPauseMax)
		} else {
			r.downloadPause = 0
			r.reader.noteDownload()
		}
		d.result <- filter
	}()
}

func (r *refresher) collectDownload() {
	r.follower.downloaded(<-r.download.result)
	r.download = nil
}

func (r *refresher) abandonDownload() {
	if r.download != nil {
		r.download.cancel()
		<-r.download.result
		r.download = nil
	}
}

// fail notes a failure, and waits a time that doubles, with jitter so that readers spread out.
func (r *refresher) fail(ctx context.Context, err error, pause *time.Duration, pauseMax time.Duration) {
	if ctx.Err() != nil {
		return
	}
	r.reader.noteFailure(r.publisher.blame(err))
	*pause = min(max(*pause*2, pauseMin), pauseMax)
	select {
	case <-time.After(*pause/2 + rand.N(*pause/2)):
	case <-ctx.Done():
	}
}
