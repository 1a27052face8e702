// Command bench times lookups beside bits-and-blooms/bloom, on the same keys at the same rate.
// It fails if a filter's lookup takes longer than the peer's.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"forestall.invalid/forestall"
	"forestall.invalid/forestall/internal/publishertest"
	"github.com/bits-and-blooms/bloom/v3"
)

var (
	count  = flag.Int("keys", 1_000_000, "the keys in each filter, and the lookups in each round")
	rate   = flag.Float64("rate", forestall.DefaultRate, "the false-positive rate")
	rounds = flag.Int("rounds", 9, "the turns that each contender takes")
)

func main() {
	flag.Parse()
	if *count < 1 || *rounds < 1 {
		log.Fatal("-keys and -rounds must be at least 1")
	}
	fmt.Printf("%d keys at a rate of %v; nanoseconds a lookup, the median of %d rounds\n\n", *count, *rate, *rounds)
	fmt.Println("| Keys | | bloom | Filter | Ratio | IDReader | Ratio |\n|---|---|--:|--:|--:|--:|--:|")
	var errs []error
	for _, keyType := range []forestall.KeyType{forestall.KeyInt, forestall.KeyUUID, forestall.KeyText} {
		errs = append(errs, compare(keyType))
	}
	if err := errors.Join(errs...); err != nil {
		log.Fatal(err)
	}
}

func compare(keyType forestall.KeyType) error {
	all := makeKeys(keyType, 2**count)
	present, absent := all[:*count], all[*count:]
	filter, err := forestall.BuildFilter(present, *rate, forestall.FilterOptions{KeyType: keyType})
	if err != nil {
		return err
	}
	peer := bloom.NewWithEstimates(uint(*count), *rate)
	for _, key := range present {
		peer.AddString(key)
	}
	publisher, err := publishertest.Start(present, "--key", string(keyType), "--rate", fmt.Sprint(*rate), "--every", "1h")
	if err != nil {
		return err
	}
	defer publisher.Stop()
	reader, err := forestall.NewIDReader(publisher.URL, forestall.ReaderOptions{Token: publishertest.ReadToken})
	if err != nil {
		return err
	}
	defer reader.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	if err := reader.WaitForClaim(ctx); err != nil {
		return err
	}

	var errs []error
	for i, keys := range [][]string{present, absent} {
		name := []string{"present", "absent"}[i]
		times, err := race(keys, i == 0, peer.TestString, filter.MayContain, reader.MayContain)
		if err != nil {
			return err
		}
		fmt.Printf("| %s | %s | %.1f | %.1f | %.2f | %.1f | %.2f |\n",
			keyType, name, times[0], times[1], times[1]/times[0], times[2], times[2]/times[0])
		if times[1] > times[0] {
			errs = append(errs, fmt.Errorf("%s %s keys take longer than in the peer", name, keyType))
		}
	}
	return errors.Join(errs...)
}

// race lets the contenders take turns, checks their answers, and returns each one's median time.
func race(keys []string, arePresent bool, contenders ...func(string) bool) ([]float64, error) {
	times := make([][]float64, len(contenders))
	for range *rounds {
		for i, mayContain := range contenders {
			passed, start := 0, time.Now()
			for _, key := range keys {
				if mayContain(key) {
					passed++
				}
			}
			times[i] = append(times[i], float64(time.Since(start))/float64(len(keys)))
			if arePresent && passed < len(keys) || !arePresent && float64(passed) > 2**rate*float64(len(keys))+20 {
				return nil, fmt.Errorf("contender %d passed %d of %d keys", i, passed, len(keys))
			}
		}
	}
	medians := make([]float64, len(times))
	for i, all := range times {
		slices.Sort(all)
		medians[i] = all[len(all)/2]
	}
	return medians, nil
}

// makeKeys returns distinct keys: integers of up to 10 digits, UUIDs, or paths of 30 to 70 bytes.
func makeKeys(keyType forestall.KeyType, count int) []string {
	random, keys := rand.New(rand.NewPCG(1, 2)), make([]string, count)
	for i := range keys {
		switch distinct := uint32(i) * 2654435761; keyType {
		case forestall.KeyInt:
			keys[i] = strconv.FormatUint(uint64(distinct), 10)
		case forestall.KeyUUID:
			bits := random.Uint64()
			keys[i] = fmt.Sprintf("%08x-%04x-%04x-%04x-%012x", distinct, bits>>48, uint16(bits>>32), uint16(bits), random.Uint64()>>16)
		default:
			keys[i] = fmt.Sprintf("/catalogue/%s/%08x.html", strings.Repeat("x", 5+random.IntN(41)), distinct)
		}
	}
	return keys
}
