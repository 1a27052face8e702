apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: forestall
  labels:
    app.kubernetes.io/name: forestall
spec:
  replicas: 2
  serviceName: forestall-pods
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels:
      app.kubernetes.io/name: forestall
  template:
    metadata:
      labels:
        app.kubernetes.io/name: forestall
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: forestall
      containers:
        - name: forestall
          # Put here the name under which you pushed the image.
          image: localhost/forestall:0.1.0
          args: [serve, --config, /etc/forestall/forestall.toml, --workers, "2"]
          env:
            # Put here your application's Service.
            - name: ORIGIN
              value: http://app:80
          ports:
            - name: http
              containerPort: 8080
          startupProbe:
            httpGet:
              path: /edge-health
              port: http
            periodSeconds: 1
            failureThreshold: 300
          # It fails within drain_delay of a SIGTERM.
          readinessProbe:
            httpGet:
              path: /edge-health
              port: http
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet:
              path: /edge-health
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 7
          resources:
            requests:
              cpu: 500m
              memory: 1Gi
            # The memory tier takes a quarter of this.
            limits:
              memory: 1Gi
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            # No subPath on these two: the kubelet would never update them.
            - name: config
              mountPath: /etc/forestall
              readOnly: true
            - name: secrets
              mountPath: /etc/forestall-secrets
              readOnly: true
            - name: data
              mountPath: /var/cache/forestall
              subPath: cache
            - name: data
              mountPath: /var/lib/forestall
              subPath: state
      volumes:
        - name: config
          configMap:
            name: forestall
        - name: secrets
          secret:
            secretName: forestall
            optional: true
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
