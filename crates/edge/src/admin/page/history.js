// The latest readings of one process, from which recent changes are worked out.
import { Metrics } from './metrics.js'

export class History {
  /** @type {Metrics[]} */
  #readings = []

  /** @param {number} seconds How far back it reaches. */
  constructor (seconds) {
    this.seconds = seconds
  }

  /**
   * Adds a reading, and gives how far each counter has risen since the oldest.
   * @param {Metrics} all
   */
  add (all) {
    const last = this.#readings.at(-1)
    if (last && last.sum('start_time_seconds') !== all.sum('start_time_seconds')) {
      // The edge has restarted, so it has counted from zero since the last reading.
      this.#readings = [new Metrics(new Map(), last.seconds)]
    }
    this.#readings = this.#readings.filter(it => all.seconds - it.seconds <= this.seconds)
    this.#readings.push(all)
    return all.since(this.#readings[0])
  }
}
