package forestall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"
	"unicode/utf8"
)

const (
	idBytesMax = 4096
	batchBytes = 128 << 10 // These fit in a message, even if JSON spends six bytes on each.
)

// Ticket names one write, from its announce until its outcome is certain. Never use one for two.
// It is 1 to 64 ASCII letters, digits, '.', '_' and '-'.
type Ticket string

// NewTicket returns a ticket with 128 random bits.
func NewTicket() Ticket { return Ticket(randomWord(16)) }

// WriterOptions are an [IDWriter]'s settings.
type WriterOptions struct {
	// Token is the publisher's token for writers.
	Token string
	// Timeout is how long each request may take. It must exceed the publisher's lease. The default
	// is 10 seconds.
	Timeout time.Duration
	// Transport reaches the publishers, for those who need their own TLS settings or proxy.
	Transport http.RoundTripper
}

// IDWriter announces ids to every publisher of one set. It is safe for concurrent use, and every
// call is safe to repeat. A call fails if any publisher failed; a refusal is a [*StatusError].
type IDWriter struct {
	publishers []*publisher
	timeout    time.Duration
}

// NewIDWriter takes the set's URL at each of its publishers. It does no I/O.
func NewIDWriter(setURLs []string, options WriterOptions) (*IDWriter, error) {
	if len(setURLs) == 0 {
		return nil, errors.New("forestall: a writer needs the URL of a set")
	}
	if options.Timeout < 0 {
		return nil, fmt.Errorf("forestall: a timeout must be positive, not %v", options.Timeout)
	}
	w := &IDWriter{timeout: cmp.Or(options.Timeout, 10*time.Second)}
	for _, setURL := range setURLs {
		publisher, err := newPublisher(setURL, options.Token, options.Transport)
		if err != nil {
			return nil, err
		}
		w.publishers = append(w.publishers, publisher)
	}
	return w, nil
}

// Announce tells of ids whose rows are not committed yet. From its return until [IDWriter.Done],
// and after that while the rows exist, no registered reader calls them absent.
//
// If it fails in strict mode, the rows must not be committed. The ticket may be open all the same,
// so call Done in either case.
func (w *IDWriter) Announce(ctx context.Context, ticket Ticket, ids ...string) error {
	return w.announce(ctx, ticket, ids, false)
}

// AnnounceCommitted tells of ids whose rows are committed already, and so need no ticket.
func (w *IDWriter) AnnounceCommitted(ctx context.Context, ids ...string) error {
	return w.announce(ctx, NewTicket(), ids, true)
}

// Done closes tickets whose writes have certainly been committed, or certainly never will be.
// When in doubt, leave a ticket open: that costs one false positive for each of its ids.
func (w *IDWriter) Done(ctx context.Context, tickets ...Ticket) error {
	names := make([]string, len(tickets))
	for i, ticket := range tickets {
		if err := ticket.check(); err != nil {
			return err
		}
		names[i] = string(ticket)
	}
	return w.postInBatches(ctx, "done", names, func(batch []string) map[string]any {
		return map[string]any{"tickets": batch}
	})
}

// Sync waits until no registered reader calls a row absent that was committed before this call.
//
// That holds for a set that follows or watches its source. Any other answers at once, and its new
// ids must be announced.
func (w *IDWriter) Sync(ctx context.Context) error {
	return w.forEachPublisher(func(p *publisher) error {
		return w.post(ctx, p, "sync", map[string]any{}, 1)
	})
}

// Close closes the writer's idle connections. The error is always nil.
func (w *IDWriter) Close() error {
	for _, publisher := range w.publishers {
		publisher.closeIdle()
	}
	return nil
}

func (t Ticket) check() error {
	if !isWord(string(t)) {
		return fmt.Errorf("forestall: a ticket is %s; %.100q is not", wordRule, t)
	}
	return nil
}

func (w *IDWriter) announce(ctx context.Context, ticket Ticket, ids []string, committed bool) error {
	if err := ticket.check(); err != nil {
		return err
	}
	for _, id := range ids {
		// JSON would turn stray bytes into U+FFFD, and so announce another id.
		if len(id) > idBytesMax || !utf8.ValidString(id) {
			return fmt.Errorf("forestall: an id is up to %d bytes of UTF-8; %.100q is not", idBytesMax, id)
		}
	}
	return w.postInBatches(ctx, "announce", ids, func(batch []string) map[string]any {
		return map[string]any{"ticket": ticket, "ids": batch, "committed": committed}
	})
}

// postInBatches sends the items in as many messages as they need.
func (w *IDWriter) postInBatches(ctx context.Context, route string, items []string, message func([]string) map[string]any) error {
	return w.forEachPublisher(func(p *publisher) error {
		for left := items; len(left) > 0; {
			count := batchLength(left)
			if err := w.post(ctx, p, route, message(left[:count]), count); err != nil {
				return err
			}
			left = left[count:]
		}
		return nil
	})
}

// forEachPublisher lets no publisher's failure keep a message from the others.
func (w *IDWriter) forEachPublisher(send func(*publisher) error) error {
	errs := make([]error, len(w.publishers))
	var group sync.WaitGroup
	for i, publisher := range w.publishers {
		group.Add(1)
		go func() {
			defer group.Done()
			errs[i] = publisher.blame(send(publisher))
		}()
	}
	group.Wait()
	return errors.Join(errs...)
}

// post tries once more after a quick failure, which covers a kept connection that was just closed.
func (w *IDWriter) post(ctx context.Context, p *publisher, route string, message map[string]any, count int) error {
	start := time.Now()
	err := p.post(ctx, route, message, count, w.timeout)
	var refusal *StatusError
	if err == nil || errors.As(err, &refusal) || ctx.Err() != nil || time.Since(start) > w.timeout/2 {
		return err
	}
	return p.post(ctx, route, message, count, w.timeout-time.Since(start))
}

func batchLength(items []string) int {
	bytes := 0
	for i, item := range items {
		if bytes += len(item) + 1; bytes > batchBytes {
			return i
		}
	}
	return len(items)
}
