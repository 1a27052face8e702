package forestall

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"forestall.invalid/forestall/internal/publishertest"
)

const patience = time.Minute

func startPublisher(t *testing.T, flags ...string) *publishertest.Publisher {
	t.Helper()
	publisher, err := publishertest.Start(numbers(0, 100), append(flags, "--key", "int", "--rate", "1e-9")...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(publisher.Stop)
	return publisher
}

func startReader(t *testing.T, setURL string, options ReaderOptions) *IDReader {
	t.Helper()
	options.Logger = slog.New(slog.NewTextHandler(io.Discard, nil))
	reader, err := NewIDReader(setURL, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = reader.Close() })
	return reader
}

// startMock returns the URL of a set at a server that is not a publisher.
func startMock(t *testing.T, handle http.HandlerFunc) string {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL + "/sets/products"
}

func eventually(t *testing.T, what string, isSo func() bool) {
	t.Helper()
	for start := time.Now(); !isSo(); time.Sleep(time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("never: %s", what)
		}
	}
}

func TestAReaderClaimsCountsAndCloses(t *testing.T) {
	t.Parallel()
	publisher := startPublisher(t, "--lease", "60s", "--every", "1h")
	reader := startReader(t, " "+publisher.URL+"/\n", ReaderOptions{Token: publishertest.ReadToken + "\r\n"})
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := reader.WaitForClaim(ctx); err != nil {
		t.Fatal(err)
	}
	for id, want := range map[string]Answer{"7": Passes, "700": Absent, "0700": OddSpelling} {
		if got := reader.Check(id); got != want || reader.MayContain(id) != (want != Absent) {
			t.Errorf("%s: got %v; want %v", id, got, want)
		}
	}
	if s := reader.Status(); s.Claim == 0 || s.Absent != 2 || s.Downloads != 1 {
		t.Errorf("got %+v", s)
	}
	_ = reader.Close()
	if got, err := reader.Check("700"), reader.WaitForClaim(ctx); got != NoClaim || !errors.Is(err, ErrClosed) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestTheClaimLapsesWhenThePublisherDies(t *testing.T) {
	t.Parallel()
	publisher := startPublisher(t, "--lease", "500ms")
	reader := startReader(t, publisher.URL, ReaderOptions{Token: publishertest.ReadToken})
	eventually(t, "a claim", func() bool { return reader.Check("700") == Absent })
	publisher.Stop()
	eventually(t, "its end", func() bool { return reader.Check("700") == NoClaim && reader.Status().Trouble != nil })
}

func TestAnAnnouncedIDIsNeverAbsentOnAnyGoroutine(t *testing.T) {
	t.Parallel()
	publisher := startPublisher(t, "--mode", "strict", "--lease", "500ms", "--every", "100ms")
	reader := startReader(t, publisher.URL, ReaderOptions{Token: publishertest.ReadToken, Register: "test"})
	writer := newWriter(t, publisher.URL)
	eventually(t, "a claim", func() bool { return reader.Check("9999") == Absent })
	var group sync.WaitGroup
	for worker := range 4 {
		group.Add(1)
		go func() {
			defer group.Done()
			for _, id := range numbers(1000+100*worker, 1020+100*worker) {
				if err := writer.Announce(context.Background(), NewTicket(), id); err != nil || !reader.MayContain(id) {
					t.Errorf("%s is absent, or %v", id, err)
				}
			}
		}()
	}
	group.Wait()
	eventually(t, "a claim still", func() bool { return reader.Check("9999") == Absent })
}

func TestAWrongTokenIsReportedAndAllIsMaybe(t *testing.T) {
	t.Parallel()
	reader := startReader(t, startPublisher(t).URL, ReaderOptions{Token: "wrong"})
	eventually(t, "a failure", func() bool { return reader.Status().Failures > 0 })
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	var refusal *StatusError
	if err := reader.WaitForClaim(ctx); !errors.As(err, &refusal) || refusal.StatusCode != http.StatusUnauthorized || !reader.MayContain("700") {
		t.Errorf("got %v", err)
	}
}

func TestWhatIsNotAPublisherIsAFailure(t *testing.T) {
	t.Parallel()
	for want, handle := range map[string]http.HandlerFunc{
		"answered 302": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/other", http.StatusFound) },
		"500: a  [2Jb": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "a\n\x1b[2Jb", http.StatusInternalServerError)
		},
		"over 1 MiB":        func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 2<<20)) },
		"not a publisher's": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") },
	} {
		reader := startReader(t, startMock(t, handle), ReaderOptions{})
		eventually(t, want, func() bool {
			trouble := reader.Status().Trouble
			return trouble != nil && strings.Contains(trouble.Error(), want)
		})
	}
}

func TestClosingBreaksOffAPollAndLeaves(t *testing.T) {
	t.Parallel()
	var name, left atomic.Value
	reader := startReader(t, "http://publisher.invalid/sets/products", ReaderOptions{
		Register: "test",
		Transport: roundTripFunc(func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodPost {
				body, _ := io.ReadAll(r.Body)
				left.Store(r.URL.Path + " " + string(body))
			} else {
				name.Store(r.URL.Query().Get("reader"))
			}
			<-r.Context().Done()
			return nil, r.Context().Err()
		}),
	})
	eventually(t, "a poll", func() bool { return name.Load() != nil })
	_ = reader.Close()
	if want := `/sets/products/leave {"reader":"` + name.Load().(string) + `","v":1}`; left.Load() != want {
		t.Errorf("got %v; want %s", left.Load(), want)
	}
}

func TestAStalledDownloadIsGivenUp(t *testing.T) {
	t.Parallel()
	publisher, _ := newPublisher(startMock(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, `{"version":`)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}), "", nil)
	if _, err := publisher.download(context.Background(), 0, 50*time.Millisecond); err == nil || !strings.Contains(err.Error(), "nothing came") {
		t.Errorf("got %v", err)
	}
}

func TestAClaimEndsWhenEitherClockSaysSo(t *testing.T) {
	c := &claim{filter: mustBuild(t, nil, FilterOptions{}), deadline: instant{10, 10}}
	for now, want := range map[instant]Answer{{9, 9}: Absent, {9, 10}: NoClaim, {10, 0}: NoClaim} {
		if got := c.check("a", func() instant { return now }); got != want {
			t.Errorf("%v: got %v", now, got)
		}
	}
	if got := c.check("\xff", func() instant { return instant{} }); got != OddSpelling {
		t.Errorf("bytes that are not UTF-8: got %v", got)
	}
}

func TestBadURLsAndOptionsAreRefusedWithoutTheirSecrets(t *testing.T) {
	const good = "http://publisher.invalid/sets/a"
	for _, c := range [][3]string{
		{""}, {"publisher.invalid/sets/a"}, {"ftp://publisher.invalid/sets/a"}, {"http://sets/a"},
		{"http://publisher.invalid/sets/"}, {"http://publisher.invalid:x/sets/a"}, {good + "/feed"},
		{"http://me:secret@publisher.invalid/sets/a"}, {good + "?secret"},
		{good, "a\nsecret"}, {good, "", "a b"}, {good, "", strings.Repeat("a", 41)},
	} {
		if _, err := NewIDReader(c[0], ReaderOptions{Token: c[1], Register: c[2]}); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v", c, err)
		}
	}
}
