package forestall

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"
)

// StatusError is a publisher's refusal. One with a code of 500 or more may pass by itself.
type StatusError struct {
	StatusCode int
	// Reason is the publisher's, made fit for one line of a log.
	Reason string
}

// Error returns the code and the reason.
func (e *StatusError) Error() string {
	return fmt.Sprintf("the publisher answered %d: %s", e.StatusCode, e.Reason)
}

// publisher speaks HTTP to one set's URL, with every wait and every body bounded.
type publisher struct {
	url, token string
	client     *http.Client
	closeIdle  func()
}

func newPublisher(setURL, token string, transport http.RoundTripper) (*publisher, error) {
	const example = "write one such as http://127.0.0.1:7070/sets/products"
	setURL, token = strings.TrimRight(strings.TrimSpace(setURL), "/"), strings.TrimSpace(token)
	if strings.ContainsAny(setURL, "@?#") {
		return nil, errors.New("forestall: a set's URL has no user, query or fragment; " + example)
	}
	parsed, err := url.Parse(setURL)
	cut := strings.LastIndexByte(setURL, '/') + 1
	if err != nil || !isHTTP(parsed) || !isWord(setURL[cut:]) ||
		!strings.HasSuffix(parsed.Path, "/sets/"+setURL[cut:]) {
		return nil, fmt.Errorf("forestall: %q is not a set's URL; %s", setURL, example)
	}
	if strings.ContainsFunc(token, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return nil, errors.New("forestall: a token must be one word of printable ASCII")
	}
	closeIdle := func() {}
	if transport == nil {
		// The publisher's patience with a quiet connection is longer.
		own := &http.Transport{IdleConnTimeout: 20 * time.Second, MaxIdleConnsPerHost: 64}
		own.Proxy = http.ProxyFromEnvironment
		transport, closeIdle = own, own.CloseIdleConnections
	}
	noRedirects := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	client := &http.Client{Transport: transport, CheckRedirect: noRedirects}
	return &publisher{setURL, token, client, closeIdle}, nil
}

func isHTTP(u *url.URL) bool {
	return (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != ""
}

// call returns an answer that arrives whole within patience. With a message, it is a POST.
func (p *publisher) call(ctx context.Context, route string, message []byte, patience time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	response, err := p.send(ctx, route, message)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, messageBytesMax+1))
	if len(body) > messageBytesMax {
		return nil, errors.New("the answer is over 1 MiB, so it is not a publisher's")
	}
	return body, err
}

// post sends a message that names count things. Only a publisher's receipt is a success.
func (p *publisher) post(ctx context.Context, route string, fields map[string]any, count int, patience time.Duration) error {
	fields["v"] = protocolVersion
	message, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	body, err := p.call(ctx, route, message, patience)
	if err != nil {
		return err
	}
	if receipt := parseMessage(body); receipt.number("accepted") != uint64(count) || receipt.err() != nil {
		return errors.New("what answers is not a publisher")
	}
	return nil
}

// download may take any time, as long as it never stands still for patience.
func (p *publisher) download(ctx context.Context, hash uint64, patience time.Duration) (*Filter, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(patience, func() { cancel(fmt.Errorf("nothing came in %v", patience)) })
	defer watchdog.Stop()
	response, err := p.send(ctx, fmt.Sprintf("snapshots/%016x", hash), nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body := readerFunc(func(into []byte) (int, error) {
		watchdog.Reset(patience)
		return response.Body.Read(into)
	})
	return readSnapshot(hash, body, response.ContentLength)
}

// send returns only a 200.
func (p *publisher) send(ctx context.Context, route string, message []byte) (*http.Response, error) {
	method := http.MethodGet
	if message != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, p.url+"/"+route, bytes.NewReader(message))
	if err != nil {
		return nil, err
	}
	// With a known length, a snapshot's memory is taken at once.
	request.Header.Set("Accept-Encoding", "identity")
	if message != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if p.token != "" {
		request.Header.Set("Authorization", "Bearer "+p.token)
	}
	response, err := p.client.Do(request)
	if wrapper := (*url.Error)(nil); errors.As(err, &wrapper) {
		err = wrapper.Err // The wrapper would only add the nonce.
	}
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 4096)) // The status is enough.
		return nil, &StatusError{response.StatusCode, printable(string(reason))}
	}
	return response, nil
}

// blame says whose failure err is.
func (p *publisher) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("forestall: %s: %w", p.url, err)
}

type readerFunc func([]byte) (int, error)

func (read readerFunc) Read(into []byte) (int, error) { return read(into) }

// printable makes another's words fit for one line of a log or a terminal.
func printable(text string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsPrint(c) {
			return c
		}
		return ' '
	}, fmt.Sprintf("%.300s", strings.TrimSpace(text)))
}
