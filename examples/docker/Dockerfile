# A small image that only carries ncclwatch. From the repository's root:
#     make dist && docker build -f examples/docker/Dockerfile -t ncclwatch build/dist
# In the job's own Dockerfile:
#     COPY --from=ncclwatch /opt/ncclwatch /opt/ncclwatch
#     ENTRYPOINT ["/opt/ncclwatch/bin/ncclwatch", "run", "--dir", "/traces", "--"]
# Or with no rebuild, see run.sh.
FROM busybox
COPY ncclwatch-*.tar.gz /tmp/
RUN tar -C /opt -xzf /tmp/ncclwatch-*.tar.gz && mv /opt/ncclwatch-* /opt/ncclwatch
USER 65534
CMD ["cp", "-R", "/opt/ncclwatch/.", "/ncclwatch"]
