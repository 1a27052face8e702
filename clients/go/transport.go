package forestall

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

const notFoundBody = `{"error":"not found","why":"the id filter does not hold this id, so no request was sent"}`

// TransportOptions are a [Transport]'s settings. The zero value is ready to use.
type TransportOptions struct {
	// Base sends the requests that are not skipped. The default is [http.DefaultTransport].
	Base http.RoundTripper
	// IDPattern is a regular expression that a whole id matches, such as sku-[0-9]+. With text
	// keys nothing is skipped without one, so that /products/search never is.
	IDPattern string
}

// Transport is an [http.RoundTripper] that answers a GET or HEAD for an absent id with a local
// 404, whose Cache-Status is "forestall-client; detail=id-filter".
//
// So that a program reads its own writes, it skips nothing while a request with an unsafe method
// is under way to the same origin, nor afterwards until the reader must know of its rows: a lease,
// or the set's staleness bound if that is longer. Transports with one reader heed each other's
// writes.
type Transport struct {
	reader    *IDReader
	base      http.RoundTripper
	route     *route
	idPattern *regexp.Regexp
}

// NewTransport gates the URLs that match template, such as https://api.example/products/{id},
// whatever their query. Any other {name} in its path matches one segment. For several sets, make
// each Transport the Base of the next.
func NewTransport(reader *IDReader, template string, options TransportOptions) (*Transport, error) {
	if reader == nil {
		return nil, errors.New("forestall: a transport needs a reader")
	}
	route, err := parseRoute(template)
	if err != nil {
		return nil, err
	}
	t := &Transport{reader: reader, base: options.Base, route: route}
	if t.base == nil {
		t.base = http.DefaultTransport
	}
	if options.IDPattern != "" {
		if t.idPattern, err = regexp.Compile(options.IDPattern); err != nil {
			return nil, fmt.Errorf("forestall: the id pattern: %w", err)
		}
		t.idPattern.Longest()
	}
	return t, nil
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL == nil || originOf(request.URL) != t.route.origin {
		return t.base.RoundTrip(request)
	}
	switch request.Method {
	case "", http.MethodGet, http.MethodHead:
		if t.isAbsent(request) {
			return notFound(request), nil
		}
	case http.MethodOptions:
	default:
		t.reader.writes.begin()
		defer t.reader.writes.end()
	}
	return t.base.RoundTrip(request)
}

// CloseIdleConnections passes [http.Client.CloseIdleConnections] on to the base.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base}).CloseIdleConnections()
}

func (t *Transport) isAbsent(request *http.Request) bool {
	hasBody := request.Body != nil && request.Body != http.NoBody
	isOtherSite := request.Host != "" && request.Host != request.URL.Host
	id, ok := t.route.idIn(request.URL.EscapedPath())
	if !ok || hasBody || isOtherSite || request.Context().Err() != nil {
		return false
	}
	if t.idPattern != nil && t.idPattern.FindString(id) != id {
		return false
	}
	claim := t.reader.current.Load()
	if claim == nil || claim.filter.KeyType() == KeyText && t.idPattern == nil {
		return false
	}
	return t.reader.writes.areSettled(claim.lag) && !claim.hasKnownStem(id) &&
		t.reader.checkUnder(claim, id) == Absent
}

func notFound(request *http.Request) *http.Response {
	var body io.ReadCloser = http.NoBody
	if request.Method != http.MethodHead {
		body = io.NopCloser(strings.NewReader(notFoundBody))
	}
	return &http.Response{
		Status:     "404 Not Found",
		StatusCode: http.StatusNotFound,
		Proto:      "HTTP/1.1",
		ProtoMajor: 1,
		ProtoMinor: 1,
		Header: http.Header{
			"Content-Type":   {"application/json"},
			"Content-Length": {strconv.Itoa(len(notFoundBody))},
			"Cache-Control":  {"no-store"},
			"Cache-Status":   {"forestall-client; detail=id-filter"},
		},
		ContentLength: int64(len(notFoundBody)),
		Body:          body,
		Request:       request,
	}
}
