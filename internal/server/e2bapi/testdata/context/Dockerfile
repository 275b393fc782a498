FROM e2bdev/base
ENV PATH=/opt/own:$PATH WORD=built
RUN adduser --system --group service && echo "$WORD by $(whoami) in $PWD with ${PATH%%:*}" > /etc/made
USER dev
WORKDIR /srv/site
COPY app/ ./
COPY --chown=service --chmod=600 app/deep/greeting /etc/greeting
RUN cat deep/greeting > copy && sudo touch /etc/by-sudo
