// `performance.now()` stands still while a laptop sleeps, and `Date.now()` can be set back. So a
// claim is timed on both, and ends when either says so. No timer is involved: a browser may delay
// those for as long as it likes.

/** In milliseconds. */
export interface Clock {
  steady: () => number
  wall: () => number
}

export interface Moment {
  readonly steady: number
  readonly wall: number
}

export const systemClock: Clock = { steady: () => performance.now(), wall: () => Date.now() }

export function now (clock: Clock): Moment {
  return { steady: clock.steady(), wall: clock.wall() }
}

/** The time since `start`, by whichever clock has gone further. */
export function since (clock: Clock, start: Moment): number {
  return Math.max(clock.steady() - start.steady, clock.wall() - start.wall)
}

/** The longest delay that `setTimeout` can hold. It runs a longer one at once. */
export const TIMER_MS_MAX = 2 ** 31 - 1

/** Resolves after `ms`, or as soon as `signal` is aborted. */
export function sleep (ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise(resolve => {
    const wake = () => {
      clearTimeout(timer)
      signal?.removeEventListener('abort', wake)
      resolve()
    }
    const timer = setTimeout(wake, Math.min(ms, TIMER_MS_MAX))
    signal?.addEventListener('abort', wake)
    if (signal?.aborted) wake()
  })
}
