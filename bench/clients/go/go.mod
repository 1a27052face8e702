module forestall.invalid/forestall/bench

go 1.23

require (
	forestall.invalid/forestall v0.0.0
	github.com/bits-and-blooms/bloom/v3 v3.7.2
)

require (
	github.com/bits-and-blooms/bitset v1.24.4 // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
)

replace forestall.invalid/forestall => ../../../clients/go
