package apis

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/kafkaserver/internal/classic"
)

const (
	// maxNameBytes keeps a name that one client gives within what others' older versions can be sent.
	maxNameBytes = 1024
	groupType    = "classic"
)

func identity(memberID string, instanceID *string) classic.Identity {
	return classic.Identity{MemberID: memberID, InstanceID: text(instanceID)}
}

// mayUseGroups refuses members too on a read-only listener: they would take partitions from the application's.
func (b *Broker) mayUseGroups() error { return b.mayWrite(kerr.GroupAuthorizationFailed) }

func (c *call) joinGroup(req *kmsg.JoinGroupRequest, resp *kmsg.JoinGroupResponse) {
	r := classic.JoinRequest{
		Identity: identity(req.MemberID, req.InstanceID), ClientID: c.clientID, Host: c.host, ProtocolType: req.ProtocolType,
		SessionTimeout: millis(req.SessionTimeoutMillis), RebalanceTimeout: millis(req.RebalanceTimeoutMillis),
		CanTakeID: req.Version >= 4, CanSkipAssignment: req.Version >= 9,
	}
	if req.Version == 0 {
		r.RebalanceTimeout = r.SessionTimeout
	}
	longest := max(len(r.InstanceID), len(r.ProtocolType))
	for _, p := range req.Protocols {
		r.Protocols = append(r.Protocols, classic.Protocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
		longest = max(longest, len(p.Name))
	}
	reply := classic.Reply{Err: c.mayUseGroups(), Generation: -1}
	if longest > maxNameBytes {
		reply.Err = kerr.InvalidRequest
	}
	if resp.MemberID = req.MemberID; reply.Err == nil {
		reply = c.groups.Join(c.ctx, req.Group, r, c.beginWait)
	}
	if len(reply.Members) > 0 && !c.takeTurn() {
		return
	}
	resp.ErrorCode, resp.Generation, resp.SkipAssignment = coordinatorCode(reply.Err), reply.Generation, reply.SkipAssignment
	resp.MemberID, resp.LeaderID = cmp.Or(reply.MemberID, resp.MemberID), reply.Leader
	resp.ProtocolType, resp.Protocol = nullIfEmpty(reply.ProtocolType), nullIfEmpty(reply.Protocol)
	if resp.Version < 7 { // where it cannot be null
		resp.Protocol = &reply.Protocol
	}
	for _, m := range reply.Members {
		resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{MemberID: m.MemberID, InstanceID: nullIfEmpty(m.InstanceID), ProtocolMetadata: m.Metadata})
	}
}

func (c *call) syncGroup(req *kmsg.SyncGroupRequest, resp *kmsg.SyncGroupResponse) {
	r := classic.SyncRequest{
		Identity: identity(req.MemberID, req.InstanceID), Generation: req.Generation,
		ProtocolType: text(req.ProtocolType), Protocol: text(req.Protocol), Assignments: map[string][]byte{},
	}
	for _, a := range req.GroupAssignment {
		r.Assignments[a.MemberID] = bytes.Clone(a.MemberAssignment)
	}
	reply := classic.Reply{Err: c.mayUseGroups()}
	if reply.Err == nil {
		reply = c.groups.Sync(c.ctx, req.Group, r, c.beginWait)
	}
	if len(reply.Assignment) > freeWorkBytes && !c.takeTurn() {
		return
	}
	resp.ErrorCode, resp.MemberAssignment = coordinatorCode(reply.Err), reply.Assignment
	resp.ProtocolType, resp.Protocol = nullIfEmpty(reply.ProtocolType), nullIfEmpty(reply.Protocol)
}

func (c *call) heartbeat(req *kmsg.HeartbeatRequest, resp *kmsg.HeartbeatResponse) {
	err := c.mayUseGroups()
	if err == nil {
		err = c.groups.Heartbeat(req.Group, req.Generation, identity(req.MemberID, req.InstanceID))
	}
	resp.ErrorCode = coordinatorCode(err)
}

func (c *call) leaveGroup(req *kmsg.LeaveGroupRequest, resp *kmsg.LeaveGroupResponse) {
	if resp.ErrorCode = coordinatorCode(c.mayUseGroups()); resp.ErrorCode != 0 {
		return
	}
	if req.Version < 3 {
		resp.ErrorCode = coordinatorCode(c.groups.Leave(req.Group, identity(req.MemberID, nil)))
	}
	for _, m := range req.Members {
		err := c.groups.Leave(req.Group, identity(m.MemberID, m.InstanceID))
		if errors.Is(err, kerr.InvalidGroupID) {
			resp.ErrorCode = coordinatorCode(err)
			return
		}
		resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: coordinatorCode(err)})
	}
}

func (c *call) listGroups(req *kmsg.ListGroupsRequest, resp *kmsg.ListGroupsResponse) {
	defer c.limit(leaderWait)()
	if resp.ErrorCode = coordinatorCode(c.groups.Refresh(c.ctx)); resp.ErrorCode != 0 || !passes(req.TypesFilter, groupType) || !c.takeTurn() {
		return
	}
	for _, name := range c.groups.Names() {
		if d, ok := c.groups.Describe(name); ok && passes(req.StatesFilter, string(d.State)) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{Group: name, ProtocolType: d.ProtocolType, GroupState: string(d.State), GroupType: groupType})
		}
	}
}

func passes(filter []string, word string) bool {
	return len(filter) == 0 || slices.ContainsFunc(filter, func(wanted string) bool { return strings.EqualFold(wanted, word) })
}

func (c *call) describeGroups(req *kmsg.DescribeGroupsRequest, resp *kmsg.DescribeGroupsResponse) {
	defer c.limit(leaderWait)()
	err := c.groups.Refresh(c.ctx)
	if !c.takeTurn() {
		return
	}
	names, _ := distinct(req.Groups, itself)
	for _, name := range names {
		out := kmsg.NewDescribeGroupsResponseGroup()
		out.Group, out.State, out.ErrorCode = name, "Dead", coordinatorCode(err)
		if d, ok := c.groups.Describe(name); ok && err == nil {
			out.State, out.ProtocolType, out.Protocol = string(d.State), d.ProtocolType, d.Protocol
			for _, m := range d.Members {
				out.Members = append(out.Members, kmsg.DescribeGroupsResponseGroupMember{
					MemberID: m.MemberID, InstanceID: nullIfEmpty(m.InstanceID), ClientID: m.ClientID, ClientHost: m.Host,
					ProtocolMetadata: m.Metadata, MemberAssignment: m.Assignment,
				})
			}
		}
		if req.IncludeAuthorizedOperations {
			out.AuthorizedOperations = c.operations(kmsg.ACLResourceTypeGroup)
		}
		resp.Groups = append(resp.Groups, out)
	}
}

func (c *call) deleteGroups(req *kmsg.DeleteGroupsRequest, resp *kmsg.DeleteGroupsResponse) {
	defer c.limit(leaderWait)()
	names, _ := distinct(req.Groups, itself)
	for _, name := range names {
		err := c.mayUseGroups()
		if err == nil {
			err = c.groups.Delete(c.ctx, name)
		}
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: coordinatorCode(err)})
	}
}
