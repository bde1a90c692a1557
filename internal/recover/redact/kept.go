package redact

// keptOf lists what is kept of a built-in kind, beside its metadata. See [list] for the form.
func keptOf(kind string) string {
	if fields, listed := keptByKind[kind]; listed {
		return fields
	}
	return sharedLists["other"]
}

const workload = `
	spec{replicas paused suspend ordinals{start} podManagementPolicy ttlSecondsAfterFinished completions parallelism
		persistentVolumeClaimRetentionPolicy{whenDeleted whenScaled} volumeClaimTemplates{metadata{name}}}
	status{replicas readyReplicas availableReplicas updatedReplicas observedGeneration active succeeded failed
		desiredNumberScheduled numberReady conditions:condition}`

const webhooks = `
	webhooks{name clientConfig:clientConfig rules:admissionRule failurePolicy matchPolicy sideEffects timeoutSeconds admissionReviewVersions
		namespaceSelector:selector objectSelector:selector matchConditions{name expression}}`

const (
	policy  = `spec{paramKind{apiVersion kind} matchConstraints:match matchConditions{name expression} failurePolicy}`
	binding = `spec{policyName paramRef{name namespace selector:selector parameterNotFoundAction} matchResources:match validationActions}`
)

var keptByKind = map[string]string{
	"Pod": `
		spec{nodeName hostNetwork restartPolicy terminationGracePeriodSeconds serviceAccountName
			containers:container initContainers:container
			volumes{name persistentVolumeClaim{claimName} ephemeral{} secret{secretName} configMap{name}}
			tolerations{key operator effect tolerationSeconds}}
		status{phase reason=word podIP podIPs{ip} hostIP startTime conditions:condition
			containerStatuses:containerStatus initContainerStatuses:containerStatus}`,
	"Node": `
		spec{podCIDR podCIDRs unschedulable taints{key effect timeAdded}}
		status{conditions:condition volumesInUse volumesAttached{name} nodeInfo{machineID bootID kubeletVersion containerRuntimeVersion}}`,
	"Namespace": `spec{finalizers} status{phase conditions:condition}`,
	"Event": `
		involvedObject:reference reason=word message=message type=word count firstTimestamp lastTimestamp eventTime series{count lastObservedTime}`,
	"Lease": `spec{holderIdentity leaseDurationSeconds acquireTime renewTime leaseTransitions}`,

	"Secret":         `type immutable`,
	"ConfigMap":      `data=setting immutable`,
	"ServiceAccount": `secrets{name} imagePullSecrets{name} automountServiceAccountToken`,
	"ResourceQuota":  `spec{hard} status{hard used}`,

	"PersistentVolume": `
		spec{capacity accessModes claimRef:reference persistentVolumeReclaimPolicy storageClassName volumeMode volumeAttributesClassName
			csi{driver volumeHandle}}
		status{phase reason=word}`,
	"PersistentVolumeClaim": `
		spec{accessModes volumeName storageClassName volumeMode volumeAttributesClassName dataSource{apiGroup kind name}}
		status{phase accessModes capacity conditions:condition currentVolumeAttributesClassName modifyVolumeStatus{targetVolumeAttributesClassName status}}`,
	"VolumeAttachment": `
		spec{attacher nodeName source{persistentVolumeName}}
		status{attached attachError{time message=message} detachError{time message=message}}`,
	"StorageClass": `provisioner reclaimPolicy volumeBindingMode`,
	"ResourceClaim": `
		status{reservedFor{apiGroup resource name uid} allocation{devices{results{request driver pool device adminAccess shareID}}}}`,

	"Service": `spec{type clusterIP clusterIPs healthCheckNodePort selector=present ports{name protocol port nodePort}}`,
	"Endpoints": `
		subsets{addresses{ip nodeName targetRef:reference} notReadyAddresses{ip nodeName targetRef:reference} ports{name protocol port}}`,
	"EndpointSlice": `
		addressType endpoints{addresses nodeName conditions{ready serving terminating} targetRef:reference} ports{name protocol port}`,
	"IPAddress":       `spec{parentRef{group resource namespace name}}`,
	"ServiceCIDR":     `spec{cidrs} status{conditions:condition}`,
	"RangeAllocation": `range data`,

	"Deployment": workload, "ReplicaSet": workload, "StatefulSet": workload, "DaemonSet": workload,
	"ReplicationController": workload, "Job": workload, "CronJob": workload,

	"ClusterRoleBinding": `roleRef{apiGroup kind name} subjects{kind name namespace}`,

	"ValidatingWebhookConfiguration": webhooks, "MutatingWebhookConfiguration": webhooks,
	"ValidatingAdmissionPolicy": policy, "MutatingAdmissionPolicy": policy,
	"ValidatingAdmissionPolicyBinding": binding, "MutatingAdmissionPolicyBinding": binding,

	"APIService": `
		spec{service{namespace name port} group version insecureSkipTLSVerify caBundle=certificates groupPriorityMinimum versionPriority}
		status{conditions:condition}`,
	"CustomResourceDefinition": `
		spec{group version scope names:names validation{openAPIV3Schema:schema} preserveUnknownFields subresources{status{}}
			versions{name served storage schema{openAPIV3Schema:schema} subresources{status{}}}
			conversion{strategy webhookClientConfig:clientConfig conversionReviewVersions webhook{clientConfig:clientConfig conversionReviewVersions}}}
		status{acceptedNames:names storedVersions conditions:condition}`,
}

var sharedLists = map[string]string{
	"metadata": `
		name generateName namespace uid generation creationTimestamp deletionTimestamp deletionGracePeriodSeconds finalizers
		ownerReferences{apiVersion kind name uid controller blockOwnerDeletion} labels=label annotations=annotation
		managedFields{manager operation apiVersion time fieldsType subresource fieldsV1=ownedFields}`,
	"other":     `status{conditions:condition}`,
	"condition": `type status reason=word message=message lastTransitionTime lastHeartbeatTime lastUpdateTime`,
	"reference": `apiVersion kind namespace name uid`,

	"container":       `name restartPolicy lifecycle{preStop{}} command=argument args=argument`,
	"containerStatus": `name ready started restartCount state:containerState lastState:containerState`,
	"containerState":  `waiting{reason=word} running{startedAt} terminated{exitCode signal reason=word startedAt finishedAt}`,

	"clientConfig":  `service{namespace name port} url=address caBundle=certificates`,
	"admissionRule": `operations apiGroups apiVersions resources scope resourceNames`,
	"selector":      `matchLabels matchExpressions{key operator values}`,
	"match":         `namespaceSelector:selector objectSelector:selector resourceRules:admissionRule excludeResourceRules:admissionRule matchPolicy`,

	"names": `plural singular kind listKind shortNames categories`,
	"schema": `
		type x-kubernetes-int-or-string x-kubernetes-preserve-unknown-fields properties:schema items:schema additionalProperties:schema`,
}
