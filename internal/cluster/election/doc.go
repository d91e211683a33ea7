// Package election holds the controller's rules for who leads a partition and who is in sync, as pure functions of
// the stored state and of what the brokers report.
//
// The invariant: a replica leads only if no replica that may come back is known to hold committed records that it lacks.
// Only ElectUnclean breaks it. Members of the ISR hold all that is committed, and so do eligible replicas, which left
// as the ISR fell below MinISR. A replica "ran on" if it has not been reopened since the last decision. It is "complete"
// unless it closed uncleanly under a lazy sync policy, or ends before what the leader or another member knew to be committed.
// The first row that fits decides.
//
// While there is a leader (review):
//
//	the leader                   another member         outcome
//	healthy, and ran on          any                    it stays; down, reopened or unhealthy members leave the ISR
//	anything else                healthy, and ran on    that member leads
//	stalled                      none such              it stays, since it may resume
//	unhealthy, and ran on        none such              it stays, unless a healthy eligible replica is there
//	anything else                none such              no leader: all are fenced, and report their ends
//
// While there is none (elect), among the members and eligible replicas:
//
//	no member is live, or none can be read              offline
//	a healthy one is complete                           the healthy one with the greatest (last epoch, end) leads
//	a broker is away                                    offline: it may hold more
//	the best is short, and another cannot be opened     offline
//	otherwise                                           the greatest log leads, even a stopped or damaged member's
//	                                                    or, if the best is short, such an eligible replica's
package election
