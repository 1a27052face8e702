package forestall

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"
)

const (
	protocolVersion = 1
	messageBytesMax = 1 << 20
	trailerBytes    = 20
)

// position is how far a filter has come.
type position struct {
	epoch         string
	snapshot, seq uint64
}

// poll is a reader's request to the feed.
type poll struct {
	nonce string
	held  *position
	wait  time.Duration
	sent  instant
}

// reply is the feed's answer.
type reply struct {
	nonce, epoch string
	from         uint64
	continues    bool // Whether there is a from.
	added        []keyHash
	valid, lease time.Duration
	staleness    time.Duration // Zero if the set has no bound.
	offer        *offer
	why          string
}

// offer is a snapshot to download, and where to replay it from.
type offer struct {
	hash uint64
	at   position
}

// route needs no escaping, since every value is a word or a number. reader may be empty.
func (p poll) route(reader string) string {
	route := fmt.Sprintf("feed?v=%d&nonce=%s&wait_ms=%d", protocolVersion, p.nonce, p.wait.Milliseconds())
	if reader != "" {
		route += "&reader=" + reader
	}
	if at := p.held; at != nil {
		route += fmt.Sprintf("&epoch=%s&snapshot=%d&seq=%d", at.epoch, at.snapshot, at.seq)
	}
	return route
}

func parseReply(body []byte) (reply, error) {
	line := body[:max(len(body)-trailerBytes, 0)]
	if string(body[len(line):]) != fmt.Sprintf("\n\"%016x\"\n", xxhash.Sum64(line)) {
		return reply{}, errors.New("the reply is damaged, or not a publisher's")
	}
	o := parseMessage(line)
	r := reply{
		nonce:     o.word("nonce"),
		epoch:     o.word("epoch"),
		continues: o.has("from"),
		added:     parseAdditions(o),
		valid:     milliseconds(o.number("valid_ms")),
		lease:     milliseconds(o.number("lease_ms")),
	}
	if r.continues {
		r.from = o.number("from")
	}
	if o.has("staleness_ms") {
		r.staleness = milliseconds(o.number("staleness_ms"))
	}
	if o.has("snapshot") {
		s := o.object("snapshot")
		r.offer = &offer{s.hash("hash"), position{r.epoch, s.number("number"), s.number("seq")}}
	}
	if o.has("why") {
		r.why = o.text("why")
	}
	// These two go unused, but a reply in which they are unsound is not believed.
	o.text("mode")
	if o.has("covers") {
		o.number("covers")
	}
	if err := o.err(); err != nil {
		return reply{}, fmt.Errorf("the reply is not understood: %w", err)
	}
	return r, nil
}

// lag is for how long after its commit a row may be called absent, with 2% for the clocks' rates.
func (r reply) lag() time.Duration { return max(r.lease, r.staleness) / 100 * 102 }

// parseMessage reads an object that must be of our version.
func parseMessage(text []byte) object {
	o := parseObject(text)
	o.require(o.number("v") == protocolVersion, "v", "1, the only version that this client knows")
	return o
}

func parseAdditions(o object) []keyHash {
	digits := o.text("added")
	added := make([]keyHash, 0, len(digits)/32)
	for ; len(digits) >= 32; digits = digits[32:] {
		h1, ok1 := parseHash(digits[:16])
		h2, ok2 := parseHash(digits[16:32])
		if !ok1 || !ok2 {
			break
		}
		added = append(added, keyHash{h1, h2})
	}
	o.require(digits == "", "added", "32 hexadecimal digits for each key")
	return added
}

// milliseconds stops at some decades, so that no sum of times overflows.
func milliseconds(count uint64) time.Duration {
	return time.Duration(min(count, 1<<40)) * time.Millisecond
}

func randomWord(bytes int) string {
	random := make([]byte, bytes)
	if _, err := rand.Read(random); err != nil {
		panic("forestall: the system gives no random numbers: " + err.Error())
	}
	return hex.EncodeToString(random)
}
