// A small log with something for every section of every report.

/** Any client can put this in a log. */
export const HOSTILE = '<img/src=x/onerror=alert(1)></td></svg></pre><script>alert(2)</script>&amp;'

/** @returns {string} five minutes of requests, in the combined format */
export function log () {
  let state = 9
  const below = limit => (state = state * 48271 % 2147483647) % limit
  const lines = Array.from({ length: 3000 }, (_, index) => {
    const item = below(1 + below(1 + below(600)))
    const [target, status, bytes] = [
      [`/items/${item}`, 200, 2000 + item * 31],
      [`/items/${item}`, 200, 2000 + item * 31],
      [`/assets/${item % 9}.js`, 200, 9000],
      [`/photos/once-${index}.jpg`, 200, 4000 + index],
      [`/sale?utm_source=${index}`, 200, 700],
      [`/items/${9000 + index}`, 404, 20],
      [`/${HOSTILE}`, 404, 20],
      ['/film.mp4', 206, 1000]
    ][below(8)]
    const time = new Date(Date.UTC(2026, 5, 1) + index * 100).toISOString().slice(11, 19)
    return `192.0.2.1 - - [01/Jun/2026:${time} +0000] "GET ${target} HTTP/1.1" ${status} ${bytes} "-" "-"`
  })
  return [...lines, HOSTILE, ''].join('\n')
}
