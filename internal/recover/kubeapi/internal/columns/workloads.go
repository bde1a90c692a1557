package columns

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// withTemplate adds the columns Containers, Images and Selector.
func withTemplate(template corev1.PodTemplateSpec, selector *metav1.LabelSelector, cells ...string) []string {
	var names, images []string
	for _, c := range template.Spec.Containers {
		names = append(names, c.Name)
		images = append(images, c.Image)
	}
	return append(cells, list(names, ""), list(images, ""), metav1.FormatLabelSelector(selector))
}

func deploymentRow(d *appsv1.Deployment, now clock) []string {
	return withTemplate(d.Spec.Template, d.Spec.Selector, d.Name, ratio(d.Status.ReadyReplicas, ptr.Deref(d.Spec.Replicas, 1)),
		number(d.Status.UpdatedReplicas), number(d.Status.AvailableReplicas), now.age(d.ObjectMeta))
}

func replicaSetRow(r *appsv1.ReplicaSet, now clock) []string {
	return withTemplate(r.Spec.Template, r.Spec.Selector, r.Name, optional(r.Spec.Replicas, "1"),
		number(r.Status.Replicas), number(r.Status.ReadyReplicas), now.age(r.ObjectMeta))
}

func controllerRow(r *corev1.ReplicationController, now clock) []string {
	return withTemplate(ptr.Deref(r.Spec.Template, corev1.PodTemplateSpec{}), &metav1.LabelSelector{MatchLabels: r.Spec.Selector},
		r.Name, optional(r.Spec.Replicas, "1"), number(r.Status.Replicas), number(r.Status.ReadyReplicas), now.age(r.ObjectMeta))
}

func statefulSetRow(s *appsv1.StatefulSet, now clock) []string {
	cells := withTemplate(s.Spec.Template, nil, s.Name, ratio(s.Status.ReadyReplicas, ptr.Deref(s.Spec.Replicas, 1)), now.age(s.ObjectMeta))
	return cells[:len(cells)-1]
}

func daemonSetRow(d *appsv1.DaemonSet, now clock) []string {
	s := d.Status
	return withTemplate(d.Spec.Template, d.Spec.Selector, d.Name, number(s.DesiredNumberScheduled), number(s.CurrentNumberScheduled),
		number(s.NumberReady), number(s.UpdatedNumberScheduled), number(s.NumberAvailable),
		labels.FormatLabels(d.Spec.Template.Spec.NodeSelector), now.age(d.ObjectMeta))
}

func revisionRow(r *appsv1.ControllerRevision, now clock) []string {
	controller := none
	if owner := metav1.GetControllerOf(r); owner != nil {
		controller = strings.ToLower(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String()) + "/" + owner.Name
	}
	return []string{r.Name, controller, number(r.Revision), now.age(r.ObjectMeta)}
}

func jobRow(job *batchv1.Job, now clock) []string {
	completions := ratio(job.Status.Succeeded, ptr.Deref(job.Spec.Completions, 1))
	if parallel := ptr.Deref(job.Spec.Parallelism, 0); job.Spec.Completions == nil && parallel > 1 {
		completions += " of " + number(parallel)
	}
	took, end := "", now
	if job.Status.CompletionTime != nil {
		end = clock(job.Status.CompletionTime.Time)
	}
	if job.Status.StartTime != nil {
		took = end.since(job.Status.StartTime.Time)
	}
	return withTemplate(job.Spec.Template, job.Spec.Selector, job.Name, jobStatus(job), completions, took, now.age(job.ObjectMeta))
}

func jobStatus(job *batchv1.Job) string {
	first := func(types ...batchv1.JobConditionType) string {
		for _, t := range types {
			if slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == t && c.Status == corev1.ConditionTrue }) {
				return string(t)
			}
		}
		return ""
	}
	ended := first(batchv1.JobComplete, batchv1.JobFailed)
	if ended == "" && job.DeletionTimestamp != nil {
		return "Terminating"
	}
	return cmp.Or(ended, first(batchv1.JobSuspended, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet), "Running")
}

func cronJobRow(c *batchv1.CronJob, now clock) []string {
	last, suspend := none, unset
	if c.Status.LastScheduleTime != nil {
		last = now.since(c.Status.LastScheduleTime.Time)
	}
	if c.Spec.Suspend != nil {
		suspend = "False"
		if *c.Spec.Suspend {
			suspend = "True"
		}
	}
	job := c.Spec.JobTemplate.Spec
	return withTemplate(job.Template, job.Selector, c.Name, c.Spec.Schedule, optional(c.Spec.TimeZone, none), suspend,
		number(len(c.Status.Active)), last, now.age(c.ObjectMeta))
}

func budgetRow(b *policyv1.PodDisruptionBudget, now clock) []string {
	limit := func(value *intstr.IntOrString) string {
		if value == nil {
			return "N/A"
		}
		return value.String()
	}
	return []string{b.Name, limit(b.Spec.MinAvailable), limit(b.Spec.MaxUnavailable), number(b.Status.DisruptionsAllowed), now.age(b.ObjectMeta)}
}

// autoscaler reads autoscaling/v2, and v1 with its one target.
type autoscaler struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		autoscalingv2.HorizontalPodAutoscalerSpec
		TargetCPU *int32 `json:"targetCPUUtilizationPercentage"`
	} `json:"spec"`
	Status struct {
		autoscalingv2.HorizontalPodAutoscalerStatus
		CurrentCPU *int32 `json:"currentCPUUtilizationPercentage"`
	} `json:"status"`
}

func autoscalerRow(a *autoscaler, now clock) []string {
	var targets []string
	if a.Spec.TargetCPU != nil {
		targets = append(targets, "cpu: "+progress(autoscalingv2.MetricValueStatus{AverageUtilization: a.Status.CurrentCPU}, autoscalingv2.MetricTarget{AverageUtilization: a.Spec.TargetCPU}, ""))
	}
	for i, metric := range a.Spec.Metrics {
		var status autoscalingv2.MetricStatus
		if i < len(a.Status.CurrentMetrics) {
			status = a.Status.CurrentMetrics[i]
		}
		targets = append(targets, metricTarget(metric, status))
	}
	shown := cmp.Or(strings.Join(targets[:min(2, len(targets))], ", "), none)
	if len(targets) > 2 {
		shown += fmt.Sprintf(" + %d more...", len(targets)-2)
	}
	return []string{
		a.Name, a.Spec.ScaleTargetRef.Kind + "/" + a.Spec.ScaleTargetRef.Name, shown, optional(a.Spec.MinReplicas, unset),
		number(a.Spec.MaxReplicas), number(a.Status.CurrentReplicas), now.age(a.ObjectMeta),
	}
}

func metricTarget(m autoscalingv2.MetricSpec, s autoscalingv2.MetricStatus) string {
	switch {
	case m.Resource != nil:
		return string(m.Resource.Name) + ": " + progress(orZero(s.Resource).Current, m.Resource.Target, "")
	case m.ContainerResource != nil:
		return string(m.ContainerResource.Name) + ": " + progress(orZero(s.ContainerResource).Current, m.ContainerResource.Target, "")
	case m.Pods != nil:
		return progress(orZero(s.Pods).Current, m.Pods.Target, "")
	case m.Object != nil:
		return progress(orZero(s.Object).Current, m.Object.Target, " (avg)")
	case m.External != nil:
		return progress(orZero(s.External).Current, m.External.Target, " (avg)")
	}
	return "<unknown type>"
}

func orZero[T any](value *T) (zero T) { return ptr.Deref(value, zero) }

func progress(current autoscalingv2.MetricValueStatus, target autoscalingv2.MetricTarget, averaged string) string {
	reached, wanted, suffix := current.Value, target.Value, ""
	if target.AverageValue != nil {
		reached = current.AverageValue
		wanted = target.AverageValue
		suffix = averaged
	}
	switch {
	case wanted != nil && reached != nil:
		return reached.String() + "/" + wanted.String() + suffix
	case wanted != nil:
		return unknown + "/" + wanted.String() + suffix
	}
	percent := func(value *int32, absent string) string {
		if value == nil {
			return absent
		}
		return number(*value) + "%"
	}
	return percent(current.AverageUtilization, unknown) + "/" + percent(target.AverageUtilization, "<auto>")
}
