// Package columns gives the table columns that an API server prints for kubectl get. Its own code for them is in no published module.
// They follow Kubernetes 1.34.
package columns

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

const (
	none    = "<none>"
	unknown = "<unknown>"
	unset   = "<unset>"
)

// Table is the columns of one resource. It is safe for concurrent use.
type Table struct {
	// Columns with a priority above 0 are for -o wide.
	Columns []metav1.TableColumnDefinition
	cells   func(served.Object, clock) ([]string, error)
	now     clock
}

// For gives a resource's table, with ages counted from now.
func For(resource served.Resource, now time.Time) Table {
	table, ok := builtin[resource.Resource]
	if !ok {
		table = customTable(resource)
	}
	table.now = clock(now)
	return table
}

// Row has a cell for every column.
func (t Table) Row(o served.Object) ([]string, error) {
	cells, err := t.cells(o, t.now)
	if errors.Is(err, registry.ErrUnknownKind) {
		return t.Placeholder(o, unknown), nil
	}
	return cells, err
}

// Placeholder is the row of an object of which only the key is known.
func (t Table) Placeholder(o served.Object, text string) []string {
	cells := make([]string, len(t.Columns))
	for i, column := range t.Columns {
		cells[i] = text
		if column.Format == "name" {
			cells[i] = o.Ref.Name
		}
	}
	return cells
}

var builtin = map[registry.Resource]Table{
	registry.Pods:       podTable,
	registry.Nodes:      typed("Name,Status,Roles,Age,Version,+Internal-IP,+External-IP,+OS-Image,+Kernel-Version,+Container-Runtime", nodeRow),
	registry.Namespaces: typed("Name,Status,Age", namespaceRow),
	registry.ConfigMaps: typed("Name,Data,Age", configMapRow),
	registry.Secrets:    typed("Name,Type,Data,Age", secretRow),
	registry.Events:     typed("Last Seen,Type,Reason,Object,+Subobject,+Source,Message,+First Seen,+Count,+Name", eventRow),
	registry.Leases:     typed("Name,Holder,Age", leaseRow),

	registry.ServiceAccounts:                        typed("Name,Secrets,Age", serviceAccountRow),
	registry.APIServices:                            typed("Name,Service,Available,Age", apiServiceRow),
	registry.MutatingWebhooks:                       typed("Name,Webhooks,Age", mutatingRow),
	registry.ValidatingWebhooks:                     typed("Name,Webhooks,Age", validatingRow),
	registry.Definitions:                            createdAtTable,
	"roles.rbac.authorization.k8s.io":               createdAtTable,
	"clusterroles.rbac.authorization.k8s.io":        createdAtTable,
	"rolebindings.rbac.authorization.k8s.io":        typed("Name,Role,Age,+Users,+Groups,+ServiceAccounts", bindingRow),
	"clusterrolebindings.rbac.authorization.k8s.io": typed("Name,Role,Age,+Users,+Groups,+ServiceAccounts", bindingRow),
	"priorityclasses.scheduling.k8s.io":             typed("Name,Value,Global-Default,Age,PreemptionPolicy", priorityClassRow),

	"deployments.apps":                     typed("Name,Ready,Up-to-date,Available,Age,+Containers,+Images,+Selector", deploymentRow),
	"replicasets.apps":                     typed("Name,Desired,Current,Ready,Age,+Containers,+Images,+Selector", replicaSetRow),
	"replicationcontrollers":               typed("Name,Desired,Current,Ready,Age,+Containers,+Images,+Selector", controllerRow),
	"statefulsets.apps":                    typed("Name,Ready,Age,+Containers,+Images", statefulSetRow),
	"daemonsets.apps":                      typed("Name,Desired,Current,Ready,Up-to-date,Available,Node Selector,Age,+Containers,+Images,+Selector", daemonSetRow),
	registry.ControllerRevisions:           typed("Name,Controller,Revision,Age", revisionRow),
	"jobs.batch":                           typed("Name,Status,Completions,Duration,Age,+Containers,+Images,+Selector", jobRow),
	"cronjobs.batch":                       typed("Name,Schedule,Timezone,Suspend,Active,Last Schedule,Age,+Containers,+Images,+Selector", cronJobRow),
	"poddisruptionbudgets.policy":          typed("Name,Min Available,Max Unavailable,Allowed Disruptions,Age", budgetRow),
	"horizontalpodautoscalers.autoscaling": typed("Name,Reference,Targets,MinPods,MaxPods,Replicas,Age", autoscalerRow),

	registry.Services:                   typed("Name,Type,Cluster-IP,External-IP,Port(s),Age,+Selector", serviceRow),
	registry.Endpoints:                  typed("Name,Endpoints,Age", endpointsRow),
	registry.EndpointSlices:             typed("Name,AddressType,Ports,Endpoints,Age", sliceRow),
	"ingresses.networking.k8s.io":       typed("Name,Class,Hosts,Address,Ports,Age", ingressRow),
	"networkpolicies.networking.k8s.io": typed("Name,Pod-Selector,Age", networkPolicyRow),

	registry.Volumes:                typed("Name,Capacity,Access Modes,Reclaim Policy,Status,Claim,StorageClass,VolumeAttributesClass,Reason,Age,+VolumeMode", volumeRow),
	registry.Claims:                 typed("Name,Status,Volume,Capacity,Access Modes,StorageClass,VolumeAttributesClass,Age,+VolumeMode", claimRow),
	registry.VolumeAttachments:      typed("Name,Attacher,PV,Node,Attached,Age", attachmentRow),
	"storageclasses.storage.k8s.io": typed("Name,Provisioner,ReclaimPolicy,VolumeBindingMode,AllowVolumeExpansion,Age", storageClassRow),
	"csinodes.storage.k8s.io":       typed("Name,Drivers,Age", csiNodeRow),
}

// define reads column names separated by commas. A "+" marks one for -o wide.
func define(names string) (columns []metav1.TableColumnDefinition) {
	for name := range strings.SplitSeq(names, ",") {
		column := metav1.TableColumnDefinition{Type: "string", Name: strings.TrimPrefix(name, "+")}
		if column.Name != name {
			column.Priority = 1
		}
		if column.Name == "Name" {
			column.Format = "name"
		}
		columns = append(columns, column)
	}
	return columns
}

// typed makes a table from a function of one Go type. Other versions of the kind are read by their field names.
func typed[T any](names string, row func(*T, clock) []string) Table {
	return Table{Columns: define(names), cells: func(o served.Object, now clock) ([]string, error) {
		decoded, err := o.Typed()
		if err != nil {
			return nil, err
		}
		object, ok := any(decoded).(*T)
		if !ok {
			data, err := json.Marshal(decoded)
			object = new(T)
			if err == nil {
				err = json.Unmarshal(data, object)
			}
			if err != nil {
				return nil, err
			}
		}
		return row(object, now), nil
	}}
}

var createdAtTable = Table{Columns: define("Name,Created At"), cells: func(o served.Object, _ clock) ([]string, error) {
	meta, err := o.Value.Meta()
	return []string{meta.Name, meta.Created.Format(time.RFC3339)}, err
}}

type clock time.Time

func (c clock) since(t time.Time) string {
	if t.IsZero() {
		return unknown
	}
	// A file's last heartbeat may be a few seconds older than its newest object.
	return duration.HumanDuration(max(0, time.Time(c).Sub(t)))
}

func (c clock) age(meta metav1.ObjectMeta) string { return c.since(meta.CreationTimestamp.Time) }

func number[N ~int | ~int32 | ~int64](n N) string { return strconv.FormatInt(int64(n), 10) }

func ratio[N ~int | ~int32](part, whole N) string { return number(part) + "/" + number(whole) }

// optional is what a pointer points at, or absent.
func optional[T any](value *T, absent string) string {
	if value == nil {
		return absent
	}
	return fmt.Sprint(*value)
}

func list(items []string, empty string) string { return cmp.Or(strings.Join(items, ","), empty) }

// firstThree shortens a long list.
func firstThree(items []string, empty string) string {
	if len(items) <= 3 {
		return list(items, empty)
	}
	return fmt.Sprintf("%s + %d more...", list(items[:3], ""), len(items)-3)
}
