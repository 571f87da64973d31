# The job's image stays as it is, and nothing is privileged. Push ../docker/Dockerfile's image to
# your own registry, and put both images' names in.
#     kubectl describe pod job      the verdict, under Last State
#     kubectl logs job              after a restart, begins with the previous attempt's
#     kubectl exec job -- /ncclwatch/bin/ncclwatch collect -o - > job.tar.gz
apiVersion: v1
kind: Pod
metadata:
  name: job
spec:
  restartPolicy: OnFailure
  initContainers:
    - name: ncclwatch
      image: YOUR_REGISTRY/ncclwatch
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: ncclwatch, mountPath: /ncclwatch }
  containers:
    - name: job
      image: YOUR_REGISTRY/job
      command: [/ncclwatch/bin/ncclwatch, run, --]
      args: [torchrun, --nproc-per-node, "8", train.py]
      env:
        - { name: NCCLWATCH_DIR, value: /traces }
      resources:
        limits: { nvidia.com/gpu: 8 }
      volumeMounts:
        - { name: ncclwatch, mountPath: /ncclwatch, readOnly: true }
        - { name: traces, mountPath: /traces }
        - { name: shm, mountPath: /dev/shm }
  volumes:
    - { name: ncclwatch, emptyDir: {} }
    # This outlives a restart. To outlive the pod too, or to join several pods, use a shared volume.
    - { name: traces, emptyDir: {} }
    - { name: shm, emptyDir: { medium: Memory, sizeLimit: 8Gi } }
