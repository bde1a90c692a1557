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

// Status is the health of live etcd.
type Status struct {
	Members      []memberStatus          `json:"members"`
	Alarms       []etcdstore.Alarm       `json:"alarms"`
	Certificates []etcdstore.Certificate `json:"certificates"`
	Heartbeats   []cluster.Heartbeat     `json:"heartbeats"`
	diagnose.Report
}

// NewStatus joins what the members said with the findings on the datastore.
func NewStatus(index *cluster.Index, health *etcdstore.Health, report diagnose.Report) Status {
	return Status{
		Members:      memberStatuses(health),
		Alarms:       append([]etcdstore.Alarm{}, index.Status.Alarms...),
		Certificates: append([]etcdstore.Certificate{}, health.Certificates...),
		Heartbeats:   append([]cluster.Heartbeat{}, index.Heartbeats()...),
		Report:       report,
	}
}

func memberStatuses(health *etcdstore.Health) (members []memberStatus) {
	odd := health.Odd()
	for _, m := range health.Members {
		status := memberStatus{
			Name: m.Name, ID: fmt.Sprintf("%x", m.ID), Endpoint: m.Endpoint, Reachable: m.State == etcdstore.MemberReachable, State: m.State,
			Leader: m.Leader, Learner: m.Learner, Revision: m.Revision, Version: m.Version, Size: m.Size, SizeInUse: m.SizeInUse, Quota: m.Quota,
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
		return []string{m.Name, m.Endpoint, string(m.State), "-", "-", "-", "-"}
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

// Print prints it as text.
func (s Status) Print(out *terminal.Terminal, index *cluster.Index) {
	out.PrintTable(memberHeader, memberRows(s.Members, index.Status.Kine))
	var alarms, certificates, heartbeats []string
	for _, alarm := range s.Alarms {
		alarms = append(alarms, string(alarm))
	}
	for _, c := range s.Certificates {
		certificates = append(certificates, fmt.Sprintf("%s: until %s (%d days)", c.Name, moment.Format(c.Expires), int(time.Until(c.Expires).Hours()/24)))
	}
	for _, beat := range s.Heartbeats {
		heartbeats = append(heartbeats, fmt.Sprintf("%s: %s ago", beat.Component, max(index.Clock.Now.Sub(beat.Last), 0).Round(time.Second)))
	}
	out.Printf("")
	out.Printf("Alarms: %s", cmp.Or(strings.Join(alarms, ", "), "none"))
	out.PrintList("Certificates", certificates)
	out.PrintList("Heartbeats", heartbeats)
	for _, f := range s.Findings {
		out.Printf("")
		out.PrintWrappedAs(severityTone(f.Severity), "", "  ", fmt.Sprintf("%s %s on %s: %s", f.Severity, f.Check, index.Name(f.Key), f.Summary))
		out.PrintList("Evidence", f.Evidence)
		if len(f.Fixes) > 0 {
			out.Printf("")
		}
		fixes := fixPrinter{out: out, effects: true}
		advice := f.Advice()
		fixes.printSteps(advice)
		fixes.printAlternatives(advice.Others)
	}
	out.Printf("")
	printCaveats(out, s.Caveats)
	if !s.HasProblems() {
		out.PrintAs(terminal.Safe, "No problems.")
	}
}
