package forestall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const nameBytesMax = 40

// ErrClosed is what [IDReader.WaitForClaim] returns once the reader is closed.
var ErrClosed = errors.New("forestall: the reader is closed")

// ReaderOptions are an [IDReader]'s settings. The zero value is ready to use.
type ReaderOptions struct {
	// Token is the publisher's read token, if it has one.
	Token string
	// Register, if set, makes writers wait for this reader, so that it never calls an announced id
	// absent. An unregistered reader may do so for one lease longer; a registered one that stalls
	// delays writers by up to a lease. The name is up to 40 ASCII letters, digits, '.', '_' and
	// '-', and gains a random ending, so that readers may share it.
	Register string
	// Transport reaches the publisher, for those who need their own TLS settings or proxy.
	Transport http.RoundTripper
	// Logger is warned of each new kind of failure. The default is [slog.Default].
	Logger *slog.Logger
}

// IDReader is a copy of one set's filter, which it keeps current in the background. "Absent" is a
// claim that expires: without a live one, every answer is "maybe". It is safe for concurrent use.
type IDReader struct {
	current atomic.Pointer[claim]
	// Counting must not take the cache line of current from the other cores.
	_      [128]byte
	absent atomic.Uint64
	writes writes

	logger  *slog.Logger
	stop    context.CancelFunc
	stopped chan struct{}

	mu      sync.Mutex // Lookups never take it.
	status  Status
	claimed chan struct{} // Closed and replaced at each claim.
}

// Status is how an [IDReader] stands.
type Status struct {
	// Claim is for how much longer it may say "absent". It is zero if it may not.
	Claim time.Duration
	// Trouble is why the last poll or download brought no claim or no filter, or else nil.
	Trouble error
	// Absent counts the lookups that said "absent": the requests saved.
	Absent uint64
	// Downloads counts the snapshots that were downloaded.
	Downloads uint64
	// Failures counts the polls and downloads that failed.
	Failures uint64
}

// NewIDReader starts to follow the set at setURL, such as http://127.0.0.1:7070/sets/products.
// It returns at once, and fails only if the URL or an option cannot be used. Call
// [IDReader.Close] to stop it.
func NewIDReader(setURL string, options ReaderOptions) (*IDReader, error) {
	publisher, err := newPublisher(setURL, options.Token, options.Transport)
	if err != nil {
		return nil, err
	}
	name := options.Register
	if name != "" {
		if len(name) > nameBytesMax || !isWord(name) {
			return nil, fmt.Errorf("forestall: a reader's name is up to %d ASCII letters, digits, "+
				"'.', '_' and '-', with no '.' first; %q is not", nameBytesMax, name)
		}
		name += "-" + randomWord(8) // Two readers under one name would acknowledge for each other.
	}
	ctx, stop := context.WithCancel(context.Background())
	r := &IDReader{
		logger:  cmp.Or(options.Logger, slog.Default()),
		stop:    stop,
		stopped: make(chan struct{}),
		claimed: make(chan struct{}),
	}
	go func() {
		defer close(r.stopped)
		(&refresher{reader: r, publisher: publisher, name: name}).run(ctx)
	}()
	return r, nil
}

// MayContain returns false only if the set does not hold id. It takes no lock and does no I/O.
// An integer is given as its decimal text.
func (r *IDReader) MayContain(id string) bool { return r.Check(id) != Absent }

// Check is [IDReader.MayContain], with the reason for a "maybe".
func (r *IDReader) Check(id string) Answer { return r.checkUnder(r.current.Load(), id) }

func (r *IDReader) checkUnder(c *claim, id string) Answer {
	answer := c.check(id, clock)
	if answer == Absent {
		r.absent.Add(1)
	}
	return answer
}

// WaitForClaim blocks until the reader may say "absent". If ctx ends first, the error says what
// is in the way. No program needs to wait: until then, it only saves nothing.
func (r *IDReader) WaitForClaim(ctx context.Context) error {
	for {
		r.mu.Lock()
		claimed := r.claimed
		r.mu.Unlock()
		if r.current.Load().left(clock()) > 0 {
			return nil
		}
		select {
		case <-claimed:
		case <-r.stopped:
			return ErrClosed
		case <-ctx.Done():
			return errors.Join(ctx.Err(), r.Status().Trouble)
		}
	}
}

// Status returns how the reader stands now.
func (r *IDReader) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := r.status
	status.Claim, status.Absent = r.current.Load().left(clock()), r.absent.Load()
	return status
}

// Close ends the claim and the reader's goroutines. A registered reader tells the publisher, so
// that no writer waits for it. Afterwards every answer is [NoClaim]. The error is always nil.
func (r *IDReader) Close() error {
	r.stop()
	<-r.stopped
	return nil
}

// noteReply takes the reason, if any, for which the reply has no claim.
func (r *IDReader) noteReply(hasClaim, isDownloading bool, why error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if hasClaim {
		r.status.Trouble = nil
		close(r.claimed)
		r.claimed = make(chan struct{})
	} else if !isDownloading || r.status.Trouble == nil {
		// A download's failure says more than "the reader holds no snapshot".
		r.status.Trouble = why
	}
}

func (r *IDReader) noteDownload() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status.Downloads++
}

func (r *IDReader) noteFailure(err error) {
	r.mu.Lock()
	isNew := r.status.Trouble == nil || r.status.Trouble.Error() != err.Error()
	r.status.Trouble = err
	r.status.Failures++
	r.mu.Unlock()
	if isNew {
		r.logger.Warn("the id filter could not be refreshed", "error", err)
	}
}
