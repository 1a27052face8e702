// Lists the files that `forestall deploy` would deploy. A name that is left out gets a 404, so
// nothing unreadable is passed over.
//
// Names need not be UTF-8. They are kept here as "raw" strings, with one character for each byte.

import { isUtf8 } from 'node:buffer'
import type { Dirent, Stats } from 'node:fs'
import { readdir, realpath, stat } from 'node:fs/promises'
import { join, sep } from 'node:path'

import { printable } from '../errors.js'

/** Links can make a small folder look endless. */
const NAMES_MAX = 20_000_000
/** The dot folders that no link may lead into, since they hold history or credentials. */
const SECRET_FOLDERS = new Set(['.git', '.hg', '.svn', '.ssh', '.aws', '.gnupg'])
const MEANS_NO_FILE = new Set(['ENOENT', 'ENOTDIR', 'ENAMETOOLONG', 'EACCES', 'EPERM', 'ELOOP'])

export class Listing {
  /** Each file's raw path in the site, with a leading slash. */
  readonly files: string[] = []
  readonly warnings: string[] = []
  /** The real paths of the root, and of the other folders that links may lead into. */
  readonly #bases: string[]
  #names = 0

  private constructor (bases: string[]) {
    this.#bases = bases
  }

  static async of (root: string, allowed: readonly string[]): Promise<Listing> {
    const real = await realFolder(root)
    const listing = new Listing([real, ...await Promise.all(allowed.map(realFolder))])
    await listing.#walk(real, [real], '')
    return listing
  }

  /** Lists `folder`, whose path in the site is `name`. `trail` has the real folders that led to it, and it. */
  async #walk (folder: string, trail: string[], name: string): Promise<void> {
    for (const entry of await readdir(bytes(folder), { withFileTypes: true, encoding: 'buffer' })) {
      const own = entry.name.toString('latin1')
      if (!isServable(own)) continue
      if (++this.#names > NAMES_MAX) throw new Error(`the site has more than ${NAMES_MAX} paths; check its links`)
      const path = join(folder, own)
      const found = entry.isSymbolicLink() ? await this.#follow(path, trail) : { path, kind: entry }
      if (found?.kind.isFile()) this.files.push(`${name}/${own}`)
      if (found?.kind.isDirectory()) await this.#walk(found.path, [...trail, found.path], `${name}/${own}`)
    }
  }

  async #follow (link: string, trail: string[]): Promise<{ path: string, kind: Stats | Dirent } | undefined> {
    const skip = (why: string) => void this.warnings.push(`the link ${printable(bytes(link).toString())} is left out: ${why}`)
    const path = await ifPresent(realpath(bytes(link), 'latin1'))
    if (path === undefined) return skip('it leads nowhere')
    if (trail.some(folder => namesBelow(path, folder) !== undefined)) return skip('it leads to its own folder or an ancestor')
    const ways = this.#bases.map(base => namesBelow(base, path)).filter(names => names !== undefined)
    if (ways.length === 0) return skip('it leads out of the folder; to follow it, allow links into its target')
    const kind = await ifPresent(stat(bytes(path)))
    if (kind === undefined) return undefined
    if (!ways.some(names => mayLinkTo(names, kind.isDirectory()))) return skip('it leads to a name that is not served')
    return { path, kind }
  }
}

/** A link may lead through dot folders, as in a Kubernetes ConfigMap, but not to a hidden file. */
function mayLinkTo (names: string[], isFolder: boolean): boolean {
  return (isFolder || names.slice(-1).every(isServable)) && !names.some(name => SECRET_FOLDERS.has(name.toLowerCase()))
}

/** A file's key: its raw path in Unicode's NFC. Bytes that are not UTF-8 stay as they are. */
export function keyOf (name: string): Buffer {
  const normalise = (raw: string) => Buffer.from(bytes(raw).toString().normalize('NFC'))
  return isUtf8(bytes(name)) ? normalise(name) : bytes(name.replace(UTF8_RUN, run => normalise(run).toString('latin1')))
}

/** Well-formed UTF-8, by table 3-7 of the Unicode Standard. */
const UTF8_RUN = /(?:[^\x80-\xff]|(?:[\xc2-\xdf]|\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|(?:[\xe1-\xec\xee\xef]|\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf])[\x80-\xbf])+/g

function bytes (raw: string): Buffer {
  return Buffer.from(raw, 'latin1')
}

export function isServable (name: string): boolean {
  return name.startsWith('.') ? name === '.well-known' : name !== '_redirects' && name !== '_headers'
}

/** The names that lead from `base` down to `path`, if it is `base` or lies inside it. */
export function namesBelow (base: string, path: string): string[] | undefined {
  if (path === base) return []
  const prefix = base.endsWith(sep) ? base : base + sep
  return path.startsWith(prefix) ? path.slice(prefix.length).split(sep) : undefined
}

async function realFolder (folder: string): Promise<string> {
  if ((await ifPresent(stat(folder)))?.isDirectory() !== true) throw new Error(`${printable(folder)} is not a folder that can be read`)
  return realpath(folder, 'latin1')
}

/** Tells "there is no such file for us" from a failure of storage. */
export async function ifPresent<T> (result: Promise<T>): Promise<T | undefined> {
  try {
    return await result
  } catch (error) {
    if (MEANS_NO_FILE.has((error as NodeJS.ErrnoException).code ?? '')) return undefined
    throw error
  }
}
