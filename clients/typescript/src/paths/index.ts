// The build step: from a site's output folder to the path filter that `forestall deploy` makes of it.

import { randomBytes } from 'node:crypto'
import { mkdir, open, realpath, rename, rm, stat } from 'node:fs/promises'
import { basename, dirname, join, resolve } from 'node:path'
import { fileURLToPath } from 'node:url'

import { Filter } from '../filter/filter.js'
import { ifPresent, isServable, keyOf, Listing, namesBelow } from './list.js'

/** A million guessed paths then cost less than one read, at 6 bytes a file. */
const RATE = 1e-7

export interface PathFilterOptions {
  /**
   * From 0 to 2^53 − 1. The default is a random one, so that nobody can work out the false
   * positives. Set it for a reproducible build.
   */
  seed?: number | undefined
  /** Follow links that lead into these folders, as well as those that stay inside the site. */
  allowLinks?: ReadonlyArray<string | URL> | undefined
  /** Take a folder that has no files. Its filter refuses every path. */
  allowEmpty?: boolean | undefined
}

export interface PathFilter {
  /** Its keys are the files' paths, in Unicode's NFC, each with a leading slash. */
  readonly filter: Filter
  /** How many files it holds. */
  readonly files: number
  /** What it does not cover: links that were not followed, and redirects. */
  readonly warnings: readonly string[]
}

/** Makes the filter of a folder's files. For the same seed, it is `forestall deploy`'s, byte for byte. */
export async function buildPathFilter (folder: string | URL, options: PathFilterOptions = {}): Promise<PathFilter> {
  const { seed = randomBytes(6).readUIntLE(0, 6), allowLinks = [], allowEmpty = false } = options
  const root = toPath(folder)
  const { files, warnings } = await Listing.of(root, allowLinks.map(toPath))
  if (files.length === 0 && !allowEmpty) throw new Error(`${root} has no files, so its filter would refuse every path; did the build fail?`)
  if (await ifPresent(stat(join(root, '_redirects'))) !== undefined) {
    warnings.push('the paths in _redirects are not in the filter; give that file to the gate too')
  }
  return { filter: await Filter.build(keysOf(files), { rate: RATE, seed, expect: files.length }), files: files.length, warnings }
}

/**
 * Like {@link buildPathFilter}, and replaces `output` with the result in one step, so that a gate
 * never reads half of it. The output may lie inside the site only under a name that is not served.
 */
export async function writePathFilter (folder: string | URL, output: string | URL, options: PathFilterOptions = {}): Promise<PathFilter> {
  const built = await buildPathFilter(folder, options)
  const file = resolve(toPath(output))
  if (namesBelow(await realpath(folder), await realPathToBe(file))?.every(isServable)) {
    throw new Error(`${file} would be served as a part of the site; put it outside, or start its name with a dot`)
  }
  await mkdir(dirname(file), { recursive: true })
  await replaceFile(file, built.filter.toBytes())
  return built
}

function * keysOf (files: string[]): Generator<Uint8Array> {
  for (const name of files) yield keyOf(name)
}

function toPath (path: string | URL): string {
  return typeof path === 'string' ? path : fileURLToPath(path)
}

/** Where a file would lie, though its folders may not exist yet. */
async function realPathToBe (path: string): Promise<string> {
  const folder = dirname(path)
  if (folder === path) return path
  return join(await ifPresent(realpath(folder)) ?? await realPathToBe(folder), basename(path))
}

async function replaceFile (file: string, bytes: Uint8Array): Promise<void> {
  const draft = join(dirname(file), `.forestall-${randomBytes(6).toString('hex')}`)
  const handle = await open(draft, 'wx')
  try {
    await handle.writeFile(bytes).then(() => handle.sync()).finally(() => handle.close())
    await rename(draft, file)
  } finally {
    await rm(draft, { force: true })
  }
}
