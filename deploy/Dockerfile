# The same image as deploy/build-image writes, from the files that it leaves in target/image. Run that first, then:
#   docker buildx build -f deploy/Dockerfile --platform linux/amd64,linux/arm64 target/image
FROM scratch
ARG TARGETARCH
COPY ${TARGETARCH}/ /
USER 65532:65532
ENTRYPOINT ["/clusterhub"]
