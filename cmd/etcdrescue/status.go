package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name: "status", Category: groupLook, Usage: "check etcd's members, their agreement, and the control plane's heartbeats",
		Description: "It finds the other members by itself, and compares their data by hashing one member at a time. It needs no quorum. The exit code is 3\n" +
			"if there is a problem.\n\nExamples:\n  etcdrescue status\n  etcdrescue status -o json",
		Flags: []cli.Flag{outputFlag()}, Action: action(runStatus),
	}
}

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

type statusReport struct {
	Members      []memberStatus          `json:"members"`
	Alarms       []etcdstore.Alarm       `json:"alarms"`
	Certificates []etcdstore.Certificate `json:"certificates"`
	Heartbeats   []cluster.Heartbeat     `json:"heartbeats"`
	diagnose.Report
}

func runStatus(s *session) error {
	if err := s.wantArgs(0, 0); err != nil {
		return err
	}
	if s.IsSet("snapshot") {
		return withHint(usagef("status reads live etcd, not --snapshot"), "`etcdrescue snapshot verify` checks a file")
	}
	opened, err := s.openSource(source.Config{NeedLive: true})
	if err != nil {
		return err
	}
	s.busy("comparing the members")
	if s.health, err = opened.Live.Health(s.ctx, 0); err != nil {
		return err
	}
	store, err := opened.Store(s.ctx, 0)
	if err != nil {
		return err
	}
	index, err := diagnose.LoadForDatastore(s.ctx, store)
	if err != nil {
		return err
	}
	report := statusReport{
		Members: memberStatuses(s.health), Alarms: append([]etcdstore.Alarm{}, index.Status.Alarms...),
		Certificates: append([]etcdstore.Certificate{}, s.health.Certificates...), Heartbeats: append([]cluster.Heartbeat{}, index.Heartbeats()...),
		Report: diagnose.ScanDatastore(index, s.diagnoseOptions()),
	}
	if s.wantsJSON() {
		err = s.printJSON(report)
	} else {
		err = s.printStatus(index, report)
	}
	if err == nil && report.HasProblems() {
		return errFound
	}
	return err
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

func (s *session) printStatus(index *cluster.Index, report statusReport) error {
	if err := s.printTable(memberHeader, memberRows(report.Members, index.Status.Kine)); err != nil {
		return err
	}
	var alarms, certificates, heartbeats []string
	for _, alarm := range report.Alarms {
		alarms = append(alarms, string(alarm))
	}
	for _, c := range report.Certificates {
		certificates = append(certificates, fmt.Sprintf("%s: until %s (%d days)", c.Name, c.Expires.UTC().Format(time.DateOnly), int(time.Until(c.Expires).Hours()/24)))
	}
	for _, beat := range report.Heartbeats {
		heartbeats = append(heartbeats, fmt.Sprintf("%s: %s ago", beat.Component, max(index.Clock.Now.Sub(beat.Last), 0).Round(time.Second)))
	}
	s.printf("")
	s.printf("Alarms: %s", cmp.Or(strings.Join(alarms, ", "), "none"))
	s.printList("Certificates", certificates)
	s.printList("Heartbeats", heartbeats)
	for _, f := range report.Findings {
		s.printf("")
		s.printWrappedAs(severityTone(f.Severity), "", "  ", fmt.Sprintf("%s %s on %s: %s", f.Severity, f.Check, index.Name(f.Key), f.Summary))
		s.printList("Evidence", f.Evidence)
		if len(f.Fixes) > 0 {
			s.printf("")
		}
		fixes, advice := fixPrinter{session: s, effects: true}, f.Advice()
		fixes.printSteps(advice)
		fixes.printAlternatives(advice.Others)
	}
	s.printf("")
	s.printCaveats(report.Caveats)
	if !report.HasProblems() {
		s.printAs(toneSafe, "No problems.")
	}
	return nil
}
