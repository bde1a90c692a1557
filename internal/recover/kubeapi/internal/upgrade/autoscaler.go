package upgrade

import (
	"encoding/json"
	"fmt"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
)

// autoscaler converts autoscaling/v1, which has a field for the CPU target alone and keeps all else as JSON in annotations.
func autoscaler(object map[string]any) error {
	var metrics, current, conditions []any
	var behavior *autoscalingv2.HorizontalPodAutoscalerBehavior
	for _, annotations := range objectsAt(object, "metadata.annotations") {
		for suffix, into := range map[string]any{"metrics": &metrics, "current-metrics": &current, "conditions": &conditions, "behavior": &behavior} {
			name := "autoscaling.alpha.kubernetes.io/" + suffix
			if text, ok := annotations[name].(string); ok {
				// The behavior is written with Go's field names, which encoding/json matches in spite of their capitals.
				if err := json.Unmarshal([]byte(text), into); err != nil {
					return fmt.Errorf("its annotation %s: %w", name, err)
				}
				delete(annotations, name)
			}
		}
	}
	if cpu := take(object, "spec.targetCPUUtilizationPercentage"); cpu != nil {
		metrics = append(metrics, cpuMetric("targetAverageUtilization", cpu))
	} else if len(metrics) == 0 {
		const apiServersDefault = 80
		metrics = append(metrics, cpuMetric("targetAverageUtilization", apiServersDefault))
	}
	// Unlike that of the targets, the annotation of the current values includes the CPU.
	if cpu := take(object, "status.currentCPUUtilizationPercentage"); cpu != nil && len(current) == 0 {
		current = append(current, cpuMetric("currentAverageUtilization", cpu))
	}
	for _, target := range nestMetrics(metrics, "target") {
		switch {
		case target["averageUtilization"] != nil:
			target["type"] = autoscalingv2.UtilizationMetricType
		case target["averageValue"] != nil:
			target["type"] = autoscalingv2.AverageValueMetricType
		default:
			target["type"] = autoscalingv2.ValueMetricType
		}
	}
	nestMetrics(current, "current")
	put(object, "spec.metrics", metrics)
	put(object, "spec.behavior", behavior)
	put(object, "status.currentMetrics", current)
	put(object, "status.conditions", conditions)
	return nil
}

func cpuMetric(field string, percent any) map[string]any {
	return map[string]any{"type": "Resource", "resource": map[string]any{"name": "cpu", field: percent}}
}

// nestMetrics turns flat fields, such as targetValue, into nested ones, such as target.value. side is "target" or "current".
// It returns the objects of that name.
func nestMetrics(metrics []any, side string) (amounts []map[string]any) {
	for _, kind := range []string{"resource", "containerResource", "pods", "object", "external"} {
		for _, source := range objectsAt(metrics, kind) {
			move(source, "target", "describedObject")
			move(source, "metricName", "metric.name")
			move(source, "selector", "metric.selector")
			move(source, "metricSelector", "metric.selector")
			move(source, "averageValue", side+".averageValue")
			for _, amount := range [][2]string{{"Value", "value"}, {"AverageValue", "averageValue"}, {"AverageUtilization", "averageUtilization"}} {
				move(source, side+amount[0], side+"."+amount[1])
			}
			amounts = append(amounts, objectsAt(source, side)...)
		}
	}
	return amounts
}
