// Reads a figure as a person would, to compare it with the JSON.
import assert from 'node:assert/strict'

const UNITS = {
  '': 1, '×': 1, '%': 0.01, points: 0.01,
  B: 1, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40, PiB: 2 ** 50
}
const SECONDS = { µs: 1e-6, ms: 1e-3, s: 1, min: 60, h: 3600, d: 86400 }

/**
 * Fails unless `text` is the value at `pointer`, rounded to the digits that it shows.
 * @param {string} text
 * @param {string} pointer as in RFC 6901
 * @param {object} json
 */
export function assertShows (text, pointer, json) {
  const value = pointer.split('/').slice(1).reduce((parent, key) => parent?.[key], json)
  const complaint = `${pointer} is ${value}, but the page shows ${text}`
  if (typeof value !== 'number') {
    assert.equal(text, value === null ? '–' : value, complaint)
    return
  }
  const [, whole, decimals = '', unit] = text.match(/^([+-]?[\d,]+)(?:\.(\d+))? ?(\S*)$/) ?? assert.fail(complaint)
  const scale = UNITS[unit] ?? SECONDS[unit] * (/_ms(\/|$)/.test(pointer) ? 1000 : 1)
  const shown = Number(`${whole.replaceAll(',', '')}.${decimals}`) * scale
  // Trailing zeros are dropped, so "2 KiB" stands for three digits as much as "2.35 KiB" does.
  const lastDigit = 10 ** -decimals.length * scale
  const rounding = unit === '%' || unit === 'points' ? lastDigit : Math.min(lastDigit, Math.abs(value) / 100)
  assert.ok(Math.abs(shown - value) <= rounding * 0.501, complaint)
}
