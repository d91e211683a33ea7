// Package membership runs consumer groups for a coordinator: who is a member, and who owns each partition. It knows no
// broker and reads no records. [Open] starts a [Session], and [Session.Join] adds a [Member].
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
// An [offsets.Table] keeps the commits, and this package decides who may change them. A member's commit names the
// [Lease] under which its records were read, and is [log.ErrFenced] once that has ended. Commits only move forward,
// except by [Member.Rewind] and [Session.Seek].
package membership
