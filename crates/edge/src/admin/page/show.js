// Puts figures and words on the page. Whatever comes from the edge goes in as text, never as markup.

/** @param {string} id */
export const byId = id => /** @type {HTMLElement} */ (document.getElementById(id))

/**
 * @param {string} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function element (tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className })
  made.append(...children)
  return made
}

/**
 * Leaves what has not changed alone, so that text in it stays selected.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function update (parent, children) {
  children.forEach((child, at) => {
    const old = parent.children[at]
    if (!old) parent.append(child)
    else if (!old.isEqualNode(child)) old.replaceWith(child)
  })
  while (parent.children.length > children.length) parent.lastElementChild?.remove()
}

/**
 * Fills a table. Each cell is aligned as its heading is.
 * @param {string} id
 * @param {(Node | string)[][]} rows
 */
export function fill (id, rows) {
  const table = /** @type {HTMLTableElement} */ (byId(id))
  const headings = table.rows[0].cells
  update(table.tBodies[0], rows.map(row => element('tr', '', ...row.map((cell, at) => element('td', headings[at].className, cell)))))
}

/**
 * @param {(value: number) => string} format
 * @returns {(value: number) => string}
 */
const orDash = format => value => Number.isFinite(value) ? format(value) : '–'
const round = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 }).format

export const count = orDash(value => Math.round(value).toLocaleString('en'))
export const rate = orDash(value => value < 100 ? round(value) : count(value))
export const percent = orDash(share => `${(share * 100).toFixed(1)}%`)
export const duration = orDash(seconds => {
  if (seconds < 0.001) return `${round(seconds * 1e6)} µs`
  return seconds < 1 ? `${round(seconds * 1000)} ms` : `${round(seconds)} s`
})
export const size = orDash(bytes => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10))
  return `${round(bytes / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`
})
