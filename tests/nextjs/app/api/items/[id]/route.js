export async function GET (request, { params }) {
  return Response.json(await params)
}

export async function POST (request, { params }) {
  return Response.json({ ...await params, sent: await request.text() }, { status: 201 })
}
