// Explain and purge. The token stays in its field, and is stored nowhere.
import { byId, element } from './show.js'

const WAIT = '10s'

/**
 * What each kind of purge covers, and an example of what it takes.
 * @type {Record<string, {one: string, many: string, example: string}>}
 */
const KINDS = {
  urls: { one: 'Exactly this URL:', many: 'Exactly these URLs:', example: '/products/7' },
  prefixes: { one: 'Every URL that begins with:', many: 'Every URL that begins with one of:', example: '/products/' },
  tags: { one: 'Every response with the tag:', many: 'Every response with one of the tags:', example: 'product-7' },
  all: { one: '', many: 'Everything.', example: '' }
}

/** @param {string} text */
const lines = text => text.split('\n').map(line => line.trim()).filter(Boolean)

export function handleForms () {
  onSubmit('explain', explain)
  const form = onSubmit('purge', purge)
  const offerNames = () => {
    form.names.disabled = form.kind.value === 'all'
    form.names.placeholder = KINDS[form.kind.value].example
  }
  form.kind.addEventListener('change', offerNames)
  offerNames()
}

/** @param {HTMLFormElement} form */
async function explain (form) {
  /** @type {{steps: {name: string, text: string}[], verdict: string}} */
  const { steps, verdict } = await post('explain', { url: form.url.value, method: form.verb.value, headers: lines(form.headers.value) })
  const terms = steps.flatMap(({ name, text }) => [element('dt', '', name), element('dd', '', text)])
  return [element('dl', '', ...terms), element('p', '', verdict)]
}

/** @param {HTMLFormElement} form */
async function purge (form) {
  const [kind, soft, token] = [form.kind.value, form.soft.checked, form.token.value.trim()]
  if (!/^[!-~]+$/.test(token)) throw new Error('A token is one word of ASCII letters, digits and signs.')
  if (kind === 'all' && !confirm('Purge everything? The origins will get every request until the cache fills again.')) return []
  const order = {
    [kind]: kind === 'all' || lines(form.names.value),
    soft,
    literal: form.literal.checked || undefined,
    wait: form.wait.checked ? WAIT : undefined
  }
  const answer = await post('purge', order, { authorization: `Bearer ${token}` })
  /** @type {string[]} The names as the edge read them. */
  const names = Array.isArray(answer[kind]) ? answer[kind] : []
  return [
    describeOutcome(answer, soft ? 'Marked as stale' : 'Purged'),
    element('div', 'note', names.length === 1 ? KINDS[kind].one : KINDS[kind].many),
    element('ul', '', ...names.map(name => element('li', '', name)))
  ]
}

/**
 * @param {{published?: boolean, confirmed?: string[], silent: string[]}} answer
 * @param {string} done
 */
function describeOutcome ({ published, confirmed, silent }, done) {
  if (!confirmed) return element('p', 'good', published ? `${done}, and sent to the fleet.` : `${done}.`)
  const tally = `${done} on ${confirmed.length} of ${confirmed.length + silent.length} edges.`
  return silent.length ? element('p', 'warn', `${tally} No answer from ${silent.join(', ')}.`) : element('p', 'good', tally)
}

/**
 * @param {string} id
 * @param {(form: HTMLFormElement) => Promise<Element[]>} act Gives what to show.
 */
function onSubmit (id, act) {
  const form = /** @type {HTMLFormElement} */ (byId(id))
  const [button, output] = [form.getElementsByTagName('button')[0], form.getElementsByTagName('output')[0]]
  form.addEventListener('submit', async event => {
    event.preventDefault()
    button.disabled = true
    output.replaceChildren()
    output.replaceChildren(...await act(form).catch(error => [element('p', 'bad', error.message)]))
    button.disabled = false
  })
  return form
}

/**
 * @param {string} path
 * @param {object} body
 * @param {Record<string, string>} headers
 */
async function post (path, body, headers = {}) {
  const request = { method: 'POST', headers: { 'content-type': 'application/json', ...headers }, body: JSON.stringify(body) }
  const response = await fetch(path, request).catch(() => { throw new Error('The edge does not answer.') })
  if (response.headers.get('content-type') !== 'application/json') throw new Error(await response.text())
  return response.json()
}
