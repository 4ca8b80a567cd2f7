# It needs a volume claim named labelmill-data, an image with labelmill[cvat] installed, and:
#   kubectl create configmap labelmill-job --from-file=configs/sync-cvat.yaml
#   kubectl create secret generic cvat --from-file=token=cvat-token
apiVersion: batch/v1
kind: CronJob
metadata:
  name: labelmill-sync
spec:
  schedule: "17 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      # Faults in the data (1) or the settings (2) do not pass by themselves.
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: {containerName: sync, operator: In, values: [1, 2]}
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: sync
              image: registry.example.com/labelmill:0.3.0
              command: [labelmill, sync]
              args:
                - --config=/etc/labelmill/sync-cvat.yaml
                - --output=/var/lib/labelmill/records
                - --workers=2
                - --json
              env:
                - name: CVAT_ACCESS_TOKEN
                  valueFrom:
                    secretKeyRef: {name: cvat, key: token}
              resources:
                requests: {cpu: "2", memory: 2Gi}
              volumeMounts:
                - {name: job, mountPath: /etc/labelmill, readOnly: true}
                - {name: data, mountPath: /var/lib/labelmill}
          volumes:
            - name: job
              configMap: {name: labelmill-job}
            - name: data
              persistentVolumeClaim: {claimName: labelmill-data}
