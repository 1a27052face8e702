import { cookies } from 'next/headers'

export default async function Account () {
  const session = (await cookies()).get('session').value
  return <h1>{`The account of ${session}`}</h1>
}
