# One object of each kind whose table has columns of its own.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Service, metadata: {name: public, namespace: kinds}, spec: {type: LoadBalancer, selector: {app: a}, ports: [{name: a, port: 80}, {name: b, port: 53, protocol: UDP}]}}
- {apiVersion: v1, kind: Service, metadata: {name: headless, namespace: kinds}, spec: {clusterIP: None}}
- {apiVersion: v1, kind: Service, metadata: {name: alias, namespace: kinds}, spec: {type: ExternalName, externalName: db.example}}
- {apiVersion: v1, kind: Endpoints, metadata: {name: headless, namespace: kinds}, subsets: [{addresses: [{ip: 192.0.2.1}, {ip: 192.0.2.2}], ports: [{name: a, port: 1}, {name: b, port: 2}]}]}
- {apiVersion: v1, kind: Secret, metadata: {name: db, namespace: kinds}, stringData: {password: "<b>&"}}
- apiVersion: v1
  kind: ReplicationController
  metadata: {name: old, namespace: kinds}
  spec:
    replicas: 1
    template: &template
      metadata: {labels: {app: a}}
      spec: {containers: [{name: a, image: "a:1"}, {name: b, image: "b:1"}]}
- {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent, namespace: kinds}, spec: {selector: {matchLabels: {app: a}}, template: *template}}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: once, namespace: kinds}
  spec: &job
    parallelism: 2
    template: {spec: {restartPolicy: Never, containers: [{name: a, image: "a:1"}]}}
- {apiVersion: batch/v1, kind: CronJob, metadata: {name: yearly, namespace: kinds}, spec: {schedule: "0 0 1 1 *", suspend: true, jobTemplate: {spec: *job}}}
- {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: a, namespace: kinds}, spec: {minAvailable: 50%, selector: {matchLabels: {app: a}}}}
- apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  metadata: {name: a, namespace: kinds}
  spec:
    maxReplicas: 3
    scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: absent}
    metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}}
    - {type: External, external: {metric: {name: queue}, target: {type: AverageValue, averageValue: 10}}}
    - {type: Pods, pods: {metric: {name: load}, target: {type: AverageValue, averageValue: 1}}}
- {apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: a, namespace: kinds}, spec: {tls: [{secretName: db}], rules: [{host: a.example}, {host: b.example}]}}
- {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a, namespace: kinds}, spec: {podSelector: {matchLabels: {app: a}}}}
- {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fast, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}, provisioner: disk.csi.example}
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: none}}
- {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: none}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: widgets.example.com}
  spec:
    group: example.com
    scope: Namespaced
    names: {plural: widgets, kind: Widget, shortNames: [wd]}
    versions:
    - {name: v1beta1, served: true, storage: true, schema: &schema {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
    - name: v1
      served: true
      storage: false
      schema: *schema
      additionalPrinterColumns:
      - {name: Size, type: integer, jsonPath: .spec.size}
      - {name: Ready, type: string, jsonPath: '.spec.checks[?(@.type=="Ready")].status'}
      - {name: Absent, type: string, jsonPath: .spec.absent}
      - {name: Ratio, type: number, jsonPath: .spec.ratio, priority: 1}
      - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
