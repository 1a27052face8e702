// Reads the edge's metrics, and works out what happened between two readings.

const SAMPLE = /^forestall_(\w+)(?:\{(.*)\})? (\S+)$/
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/g

/** @typedef {{labels: Record<string, string>, value: number}} Sample */
/** @typedef {{seconds: number, bound?: 'under' | 'over'}} Percentile */

export class Metrics {
  /**
   * @param {Map<string, Sample[]>} families By name, without `forestall_`.
   * @param {number} seconds When they were read; or for a change, how long it took.
   */
  constructor (families, seconds) {
    this.families = families
    this.seconds = seconds
  }

  /**
   * @param {string} text In Prometheus's text format.
   * @param {number} seconds
   */
  static parse (text, seconds) {
    const families = new Map()
    for (const line of text.split('\n')) {
      const [, name, labels = '', value] = SAMPLE.exec(line) ?? []
      if (!name) continue
      const pairs = [...labels.matchAll(LABEL)].map(([, key, text]) => [key, text.replace(/\\(.)/g, '$1')])
      if (!families.has(name)) families.set(name, [])
      families.get(name).push({ labels: Object.fromEntries(pairs), value: Number(value) })
    }
    return new Metrics(families, seconds)
  }

  /** @param {string} name */
  each (name) {
    return this.families.get(name) ?? []
  }

  /**
   * The sum of the samples that have these labels.
   * @param {string} name
   * @param {Record<string, string>} labels
   */
  sum (name, labels = {}) {
    const matches = this.each(name).filter(it => Object.keys(labels).every(key => it.labels[key] === labels[key]))
    return matches.reduce((sum, it) => sum + it.value, 0)
  }

  /**
   * How far each counter has risen.
   * @param {Metrics} earlier
   */
  since (earlier) {
    const families = new Map()
    for (const [name, samples] of this.families) {
      const before = new Map(earlier.each(name).map(it => [JSON.stringify(it.labels), it.value]))
      families.set(name, samples.map(({ labels, value }) => ({ labels, value: value - (before.get(JSON.stringify(labels)) ?? 0) })))
    }
    return new Metrics(families, this.seconds - earlier.seconds)
  }

  /**
   * The time within which this share of requests were answered, interpolated as Prometheus does it.
   * It is NaN if there were none. The first and the last bucket give only their bound.
   * @param {number} share
   * @returns {Percentile}
   */
  latency (share) {
    const buckets = this.each('request_duration_seconds_bucket')
    const rank = share * (buckets.at(-1)?.value || NaN)
    const at = buckets.findIndex(bucket => bucket.value >= rank)
    if (at < 0) return { seconds: NaN }
    const bucket = buckets[at]
    if (at === 0) return { seconds: Number(bucket.labels.le), bound: 'under' }
    const below = buckets[at - 1]
    const floor = Number(below.labels.le)
    if (bucket.labels.le === '+Inf') return { seconds: floor, bound: 'over' }
    const part = (rank - below.value) / (bucket.value - below.value)
    return { seconds: floor + (Number(bucket.labels.le) - floor) * part }
  }
}
