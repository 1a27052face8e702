package forestall

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"forestall.invalid/forestall/internal/publishertest"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// gated returns a transport whose set holds 42, before an API that answers 200 to everything.
func gated(t *testing.T, keyType KeyType, template, idPattern string) *Transport {
	t.Helper()
	reader := new(IDReader)
	filter := mustBuild(t, []string{"42"}, FilterOptions{KeyType: keyType})
	reader.current.Store(&claim{filter, clock().add(24 * time.Hour), time.Hour})
	api := roundTripFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	})
	transport, err := NewTransport(reader, template, TransportOptions{Base: api, IDPattern: idPattern})
	if err != nil {
		t.Fatal(err)
	}
	return transport
}

// send takes a method, a URL and optionally a body, parted by spaces.
func send(t *testing.T, transport *Transport, line string) (*http.Response, string) {
	t.Helper()
	words := append(strings.Split(line, " "), "")
	request, err := http.NewRequest(words[0], words[1], strings.NewReader(words[2]))
	if err != nil {
		t.Fatal(err)
	}
	response, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response, string(body)
}

func expect(t *testing.T, transport *Transport, status int, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if response, _ := send(t, transport, line); response.StatusCode != status {
			t.Errorf("%s: got %d", line, response.StatusCode)
		}
	}
}

func TestTheLocal404SaysWhy(t *testing.T) {
	transport := gated(t, KeyInt, "http://api.invalid/p/{id}", "")
	for method, want := range map[string]string{"GET": notFoundBody, "HEAD": ""} {
		response, body := send(t, transport, method+" http://api.invalid/p/7")
		if response.StatusCode != 404 || body != want || response.Header.Get("Cache-Status") != "forestall-client; detail=id-filter" {
			t.Errorf("%s: got %+v, %s", method, response, body)
		}
	}
	if saved := transport.reader.Status().Absent; saved != 2 {
		t.Errorf("%d saved", saved)
	}
}

func TestOnlyAPlainReadOfAnAbsentIDIsSkipped(t *testing.T) {
	transport := gated(t, KeyInt, "http://api.invalid/p/{id}.json", "")
	expect(t, transport, 200, "GET http://api.invalid/p/42.json", "GET http://api.invalid/p/07.json",
		"GET http://api.invalid/p/%37.json", "GET http://api.invalid/p/7", "GET http://api.invalid/p/.json",
		"GET http://api.invalid/x/p/7.json", "GET http://api.invalid/p/7.json body", "OPTIONS http://api.invalid/p/7.json",
		"GET https://api.invalid/p/7.json", "GET http://api.invalid:81/p/7.json", "PUT http://other.invalid/p/7.json")
	expect(t, transport, 404, "GET http://api.invalid/p/7.json?a=b", "GET http://API.invalid:80/p/7.json")
}

func TestTextKeysNeedAPatternThatTheWholeIDMatches(t *testing.T) {
	const template = "http://api.invalid/p/{id}"
	expect(t, gated(t, KeyText, template, ""), 200, "GET http://api.invalid/p/search")
	expect(t, gated(t, KeyText, template, "s|s[0-9]+"), 200, "GET http://api.invalid/p/search", "GET http://api.invalid/p/xs1")
	expect(t, gated(t, KeyText, template, "s|s[0-9]+"), 404, "GET http://api.invalid/p/s1")
	expect(t, gated(t, KeyText, template, ".*"), 200, "GET http://api.invalid/p/a;b", "GET http://api.invalid/p/é",
		"GET http://api.invalid/p/a/b", "GET http://api.invalid/p/..", "GET http://api.invalid/p/")
}

func TestNothingIsSkippedDuringAWriteOrForALeaseAfterIt(t *testing.T) {
	const read = "GET http://api.invalid/p/7"
	transport := gated(t, KeyInt, "http://api.invalid/p/{id}", "")
	api := transport.base
	transport.base = roundTripFunc(func(r *http.Request) (*http.Response, error) {
		if r.Method == http.MethodPost {
			expect(t, transport, 200, read)
		}
		return api.RoundTrip(r)
	})
	expect(t, transport, 200, "POST http://api.invalid/import", read)
	aLeaseAgo := time.Now().Add(-time.Hour)
	transport.reader.writes.lastEnd.Store(&aLeaseAgo)
	expect(t, transport, 404, read)
}

func TestAWriteIsReadBackThoughTheLeaseIsShort(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"--lease 100ms", "--lease 100ms --every 1s --staleness 3s"} {
		publisher := startPublisher(t, strings.Fields(flags)...)
		transport := gated(t, KeyInt, "http://api.invalid/p/{id}", "")
		transport.reader = startReader(t, publisher.URL, ReaderOptions{Token: publishertest.ReadToken})
		skips := func() bool {
			response, _ := send(t, transport, "GET http://api.invalid/p/900")
			return response.StatusCode == http.StatusNotFound
		}
		eventually(t, "a skip", skips)
		if err := publisher.Insert("700"); err != nil {
			t.Fatal(err)
		}
		expect(t, transport, 200, "POST http://api.invalid/graphql")
		eventually(t, "a skip after the write", func() bool {
			isSkipped := skips()
			expect(t, transport, 200, "GET http://api.invalid/p/700")
			return isSkipped
		})
	}
}

func TestTheRoutesThatAllClientsShare(t *testing.T) {
	var shared struct {
		IDs    []string
		Routes []struct {
			Template      string
			Skipped, Sent []string
		}
		RefusedTemplates []string `json:"refused_templates"`
	}
	text, err := os.ReadFile("../conformance/routes.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(text, &shared); err != nil || len(shared.Routes) == 0 || len(shared.RefusedTemplates) == 0 {
		t.Fatalf("no cases: %v", err)
	}
	const api = "http://api.invalid"
	for _, route := range shared.Routes {
		transport := gated(t, KeyText, api+route.Template, ".*")
		transport.reader.current.Load().filter = mustBuild(t, shared.IDs, FilterOptions{})
		for _, path := range route.Skipped {
			expect(t, transport, 404, "GET "+api+path)
		}
		for _, path := range route.Sent {
			expect(t, transport, 200, "GET "+api+path)
		}
		if saved := transport.reader.Status().Absent; saved != uint64(len(route.Skipped)) {
			t.Errorf("%s: %d saved", route.Template, saved)
		}
	}
	for _, template := range shared.RefusedTemplates {
		if _, err := parseRoute(api + template); err == nil {
			t.Errorf("%s passed", template)
		}
	}
}

func TestBadTemplatesAreRefused(t *testing.T) {
	for _, template := range []string{"/p/{id}", "http://a.invalid/p", "http://{id}/", "http://a.invalid{id}",
		"http://a.invalid/{id}/{id}", "http://a.invalid/p?id={id}", "http://{shop}.invalid/{id}"} {
		if _, err := NewTransport(new(IDReader), template, TransportOptions{}); err == nil {
			t.Errorf("%s passed", template)
		}
	}
}
