// Package membership runs consumer groups for a coordinator: who is a member,
// who owns each partition, and how far each group has got. It knows no broker
// and reads no records. [Open] starts a [Session], and [Session.Join] adds a [Member].
//
// # Rebalances
//
// When members or partitions change, the assignor makes a new plan, which is
// checked before anything moves. Each partition then moves by itself, so that
// members who keep theirs never pause:
//
//	held ──plan──▶ revoked ──Release, Leave──▶ free ──its commits──▶ held under
//	                         or MaxPollTime          have resolved   a new Lease
//
// # Commits
//
// A commit names the [Lease] under which its records were read, and is
// [log.ErrFenced] once that has ended. A group's commits reach the store one
// call at a time, in order, and only move forward; [Member.Rewind] and
// [Session.Seek] are the ways back. They belong to a topic id, so a recreated
// topic inherits none, and they never expire.
package membership
