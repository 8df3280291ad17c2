# From the root of the source tree: docker build -f docker/Dockerfile -t landfall .
FROM debian:13-slim AS build
WORKDIR /src
COPY scripts/packages/build /tmp/packages
RUN apt-get update \
    && xargs -a /tmp/packages apt-get install -y --no-install-recommends dpkg-dev
COPY . .
# Such as -Dkafka=disabled, for a smaller image.
ARG MESON_OPTIONS=
RUN meson setup build --prefix=/usr --strip -Dauto_features=enabled -Dtests=disabled $MESON_OPTIONS \
    && meson install -C build --destdir /out
# The final image gets just the packages that the program links to.
RUN mkdir debian && touch debian/control \
    && dpkg-shlibdeps -Tdebian/substvars /out/usr/bin/landfall \
    && sed -n 's/^shlibs:Depends=//p' debian/substvars >/tmp/depends

FROM debian:13-slim
COPY --from=build /tmp/depends /tmp/depends
RUN apt-get update \
    && apt-get satisfy -y --no-install-recommends "$(cat /tmp/depends)" ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* /tmp/depends \
    && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin landfall \
    && install -d -o landfall -g landfall /gateway
COPY --from=build /out/usr/bin/landfall /usr/bin/landfall
USER 10001:10001
WORKDIR /gateway
# A new volume starts as a copy of this folder, which has an example table and no key.
RUN landfall init /gateway
VOLUME /gateway
EXPOSE 8080
# The user has no home, which is where `landfall send` would note what has landed.
ENV XDG_STATE_HOME=/gateway/state
ENV HEALTH_URL=http://127.0.0.1:8080/readyz
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD curl --fail --silent --show-error --insecure --noproxy '*' --output /dev/null "$HEALTH_URL" || exit 1
ENTRYPOINT ["landfall"]
CMD ["serve", "--listen", "0.0.0.0:8080"]
