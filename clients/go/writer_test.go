package forestall

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"forestall.invalid/forestall/internal/publishertest"
)

func newWriter(t *testing.T, setURLs ...string) *IDWriter {
	t.Helper()
	writer, err := NewIDWriter(setURLs, WriterOptions{Token: publishertest.WriteToken, Timeout: patience})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = writer.Close() })
	return writer
}

func TestOnePublishersFailureKeepsNothingFromTheOther(t *testing.T) {
	t.Parallel()
	ctx, ticket, sound := context.Background(), NewTicket(), startPublisher(t, "--lease", "200ms")
	writer := newWriter(t, startMock(t, func(http.ResponseWriter, *http.Request) {}), sound.URL)
	isOpen := func() bool {
		body, err := writer.publishers[1].call(ctx, "tickets", nil, patience)
		if err != nil {
			t.Fatal(err)
		}
		return strings.Contains(string(body), string(ticket))
	}
	if err := writer.Announce(ctx, ticket, "700"); err == nil || !strings.Contains(err.Error(), "not a publisher") || !isOpen() {
		t.Errorf("no ticket, or %v", err)
	}
	if err := writer.Done(ctx, ticket); err == nil || isOpen() {
		t.Errorf("still a ticket, or %v", err)
	}
}

func TestASyncBringsACommittedRowToRegisteredReaders(t *testing.T) {
	t.Parallel()
	publisher := startPublisher(t)
	reader := startReader(t, publisher.URL, ReaderOptions{Token: publishertest.ReadToken, Register: "shop"})
	writer := newWriter(t, publisher.URL)
	// The first one waits out the publisher's first lease.
	if err := writer.Sync(context.Background()); err != nil {
		t.Fatal(err)
	}
	eventually(t, "a refusal", func() bool { return !reader.MayContain("700") })
	if err := errors.Join(publisher.Insert("700"), writer.Sync(context.Background())); err != nil {
		t.Fatal(err)
	}
	if !reader.MayContain("700") {
		t.Error("the row is called absent")
	}
}

func TestMoreIDsThanFitInAMessageAreSentInParts(t *testing.T) {
	t.Parallel()
	publisher := startPublisher(t, "--lease", "200ms")
	var ids []string
	for _, id := range numbers(1000, 1400) {
		ids = append(ids, strings.Repeat("0", 4000)+id)
	}
	if err := newWriter(t, publisher.URL).Announce(context.Background(), NewTicket(), ids...); err != nil {
		t.Fatal(err)
	}
	reader := startReader(t, publisher.URL, ReaderOptions{Token: publishertest.ReadToken})
	eventually(t, "a claim", func() bool { return reader.Check("1400") == Absent })
	for _, id := range numbers(1000, 1400) {
		if !reader.MayContain(id) {
			t.Fatalf("%s is absent", id)
		}
	}
}

func TestABrokenConnectionIsRetriedAndARefusalIsNot(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	writer := newWriter(t, startMock(t, func(w http.ResponseWriter, _ *http.Request) {
		switch requests.Add(1) {
		case 1:
			panic(http.ErrAbortHandler)
		case 2:
			_, _ = io.WriteString(w, `{"v":1,"accepted":1}`)
		default:
			http.Error(w, "no", http.StatusUnprocessableEntity)
		}
	}))
	first, second := writer.AnnounceCommitted(context.Background(), "1"), writer.AnnounceCommitted(context.Background(), "x")
	var refusal *StatusError
	if first != nil || !errors.As(second, &refusal) || requests.Load() != 3 {
		t.Errorf("got %v, then %v, in %d requests", first, second, requests.Load())
	}
}

func TestBadIDsAndTicketsAreNotSent(t *testing.T) {
	ctx, writer := context.Background(), newWriter(t, startMock(t, func(http.ResponseWriter, *http.Request) { t.Error("sent") }))
	for i, err := range []error{
		writer.AnnounceCommitted(ctx, "1", "\xff"),
		writer.AnnounceCommitted(ctx, strings.Repeat("é", 2049)),
		writer.Announce(ctx, "", "1"),
		writer.Done(ctx, "a/b"),
	} {
		if err == nil {
			t.Errorf("case %d passed", i)
		}
	}
}
