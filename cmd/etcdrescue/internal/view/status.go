package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/moment"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

type memberStatus struct {
	Name      string                `json:"name"`
	ID        string                `json:"id"`
	Endpoint  string                `json:"endpoint"`
	Peers     []etcdstore.Port      `json:"peers"`
	Reachable bool                  `json:"reachable"`
	State     etcdstore.MemberState `json:"state"`
	Leader    bool                  `json:"leader"`
	Learner   bool                  `json:"learner"`
	Revision  int64                 `json:"revision"`
	Version   string                `json:"version,omitempty"`
	Size      int64                 `json:"size"`
	SizeInUse int64                 `json:"sizeInUse"`
	Quota     int64                 `json:"quota,omitempty"`
	// Agrees is absent for a member that was not compared.
	Agrees *bool `json:"agrees,omitempty"`
}

// Status is the health of live etcd, or what can be seen of one that does not answer.
type Status struct {
	Answers bool `json:"answers"`
	// Folder is that of a member which does not answer.
	Folder       *etcdstore.Folder       `json:"folder,omitempty"`
	Members      []memberStatus          `json:"members"`
	Alarms       []etcdstore.Alarm       `json:"alarms"`
	Certificates []etcdstore.Certificate `json:"certificates"`
	Heartbeats   []cluster.Heartbeat     `json:"heartbeats"`
	// Reach is nil if etcd does not answer.
	Reach *Reach `json:"reach,omitempty"`
	diagnose.Report

	index *cluster.Index
}

// NewStatus joins what the members said with the findings on the datastore.
func NewStatus(index *cluster.Index, health *etcdstore.Health, report diagnose.Report) Status {
	return Status{
		Answers:      health.Silence == nil,
		Folder:       health.Folder,
		Members:      append([]memberStatus{}, memberStatuses(health)...),
		Alarms:       append([]etcdstore.Alarm{}, index.Status.Alarms...),
		Certificates: append([]etcdstore.Certificate{}, health.Certificates...),
		Heartbeats:   append([]cluster.Heartbeat{}, index.Heartbeats()...),
		Report:       report,
		index:        index,
	}
}

func memberStatuses(health *etcdstore.Health) (members []memberStatus) {
	odd := health.Odd()
	for _, m := range health.Members {
		status := memberStatus{
			Name: m.Name, ID: fmt.Sprintf("%x", m.ID), Endpoint: m.Endpoint, Reachable: m.State == etcdstore.MemberReachable, State: m.State,
			Leader: m.Leader, Learner: m.Learner, Revision: m.Revision, Version: m.Version, Size: m.Size, SizeInUse: m.SizeInUse, Quota: m.Quota,
			Peers: append([]etcdstore.Port{}, m.Peers...),
		}
		if len(health.Compared) > 1 && slices.Contains(health.Compared, m.Name) {
			status.Agrees = new(!slices.Contains(odd, m.Name))
		}
		members = append(members, status)
	}
	return members
}

var memberHeader = []string{"MEMBER", "ENDPOINT", "STATE", "VERSION", "REVISION", "SIZE (OF QUOTA)", "AGREES"}

func memberRows(members []memberStatus, kine bool) (rows [][]string) {
	for _, m := range members {
		rows = append(rows, m.row(kine))
	}
	return rows
}

func (m memberStatus) row(kine bool) []string {
	if !m.Reachable {
		return []string{m.Name, cmp.Or(m.Endpoint, "-"), string(m.State), "-", "-", "-", "-"}
	}
	role, used, agrees := "voter", amount.Size(m.Size), "-"
	switch {
	case kine:
		role = "running"
	case m.Leader:
		role = "leader"
	case m.Learner:
		role = "learner"
	}
	if m.Quota > 0 {
		used += fmt.Sprintf(" (%d%%)", m.Size*100/m.Quota)
	}
	if m.Agrees != nil {
		agrees = map[bool]string{true: "yes", false: "NO"}[*m.Agrees]
	}
	return []string{m.Name, m.Endpoint, role, cmp.Or(m.Version, "-"), fmt.Sprint(m.Revision), used, agrees}
}

// Print prints it as text. If etcd does not answer, the cause comes first.
func (s Status) Print(out *terminal.Terminal) {
	if s.Answers {
		out.PrintTable(memberHeader, memberRows(s.Members, s.index.Status.Kine))
		out.Printf("")
		s.printFacts(out)
	}
	for i, f := range s.Findings {
		if s.Answers || i > 0 {
			out.Printf("")
		}
		s.printFinding(out, f)
	}
	if !s.Answers {
		s.printFacts(out)
	}
	out.Printf("")
	printCaveats(out, s.Caveats)
	if !s.HasProblems() {
		out.PrintAs(terminal.Safe, "No problems.")
	}
}

func (s Status) printFacts(out *terminal.Terminal) {
	var alarms, peers, certificates, heartbeats []string
	for _, alarm := range s.Alarms {
		alarms = append(alarms, string(alarm))
	}
	for _, m := range s.Members {
		for _, peer := range m.Peers {
			peers = append(peers, fmt.Sprintf("%s: %s (%s)", m.Name, peer.URL, cmp.Or(peer.State, "not tried")))
		}
	}
	for _, c := range s.Certificates {
		certificates = append(certificates, fmt.Sprintf("%s: until %s (%s)", c.Name, moment.Format(c.Expires), timeLeft(c.Expires)))
	}
	for _, beat := range s.Heartbeats {
		heartbeats = append(heartbeats, fmt.Sprintf("%s: %s ago", beat.Component, max(s.index.Clock.Now.Sub(beat.Last), 0).Round(time.Second)))
	}
	if s.Answers {
		out.Printf("Alarms: %s", cmp.Or(strings.Join(alarms, ", "), "none"))
	}
	out.PrintList("Peer URLs", peers)
	if s.Folder != nil {
		out.PrintList("Data folder", describeFolder(s.Folder))
	}
	out.PrintList("Certificates", certificates)
	out.PrintList("Heartbeats", heartbeats)
	if s.Reach != nil {
		s.Reach.print(out)
	}
}

func timeLeft(until time.Time) string {
	if left := time.Until(until); left >= 0 {
		return amount.Count(int(left.Hours()/24), "day")
	}
	return "EXPIRED"
}

func describeFolder(f *etcdstore.Folder) []string {
	owner := "no process has it open"
	if f.Running {
		owner = "a process has it open"
	}
	lines := []string{fmt.Sprintf("%s, of the member %x; %s", f.Path, f.MemberID, owner)}
	if f.Index > 0 {
		lines = append(lines, fmt.Sprintf("its WAL last grew at %s, and ends at raft entry %d of term %d; entry %d is committed", moment.Format(f.Written), f.Index, f.Term, f.Committed))
	}
	if len(f.LastKeys) > 0 {
		lines = append(lines, "the last requests to write were for "+strings.Join(f.LastKeys, ", "))
	}
	for _, broken := range f.Broken {
		lines = append(lines, "broken: "+broken)
	}
	return lines
}

func (s Status) printFinding(out *terminal.Terminal, f diagnose.Finding) {
	out.PrintWrappedAs(severityTone(f.Severity), "", "  ", fmt.Sprintf("%s %s on %s: %s", f.Severity, f.Check, s.index.Name(f.Key), f.Summary))
	out.PrintList("Evidence", f.Evidence)
	if len(f.Fixes) > 0 {
		out.Printf("")
	}
	fixes := fixPrinter{out: out, effects: true}
	advice := f.Advice()
	fixes.printSteps(advice)
	fixes.printAlternatives(advice.Others)
}
