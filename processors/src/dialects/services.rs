//! OpenTelemetry's conventions for ordinary services, current and deprecated.

use crate::dialect::*;

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    fields: &[
        (User, "user.id enduser.id"),
        (HttpMethod, "http.request.method http.method"),
        (HttpRoute, "http.route url.template"),
        (HttpStatus, "http.response.status_code http.status_code"),
        (GrpcStatus, "rpc.status_code rpc.response.status_code rpc.grpc.status_code"),
    ],
    metadata: &[
        (Shape::Word, "error.type exception.type exception.escaped event.name otel.status_code
            otel.scope.name otel.scope.version session.previous_id user.hash user.roles enduser.pseudo.id
            enduser.role peer.service service.peer.name

            http.request.method_original http.request.resend_count http.request.size http.request.body.size
            http.response.size http.response.body.size http.request_content_length http.response_content_length
            http.scheme http.flavor http.host http.server_name http.client_ip http.connection.state url.scheme
            url.domain url.port

            server.address server.port client.address client.port network.protocol.name network.protocol.version
            network.transport network.type network.peer.address network.peer.port network.local.address
            network.local.port net.host.name net.host.ip net.host.port net.peer.name net.peer.ip net.peer.port
            net.transport net.protocol.name net.protocol.version net.sock.family net.sock.peer.addr
            net.sock.peer.port net.sock.host.addr net.sock.host.port dns.question.name tls.protocol.name
            tls.protocol.version tls.cipher

            rpc.system rpc.system.name rpc.service rpc.method rpc.method_original rpc.message.type rpc.message.id
            rpc.message.compressed_size rpc.message.uncompressed_size rpc.connect_rpc.error_code
            rpc.jsonrpc.version rpc.jsonrpc.request_id rpc.jsonrpc.error_code jsonrpc.protocol.version
            jsonrpc.request.id graphql.operation.name graphql.operation.type

            db.system db.system.name db.name db.namespace db.collection.name db.sql.table db.user
            db.operation.batch.size db.response.status_code db.response.returned_rows db.stored_procedure.name
            db.redis.database_index db.mongodb.collection db.cassandra.table db.client.connection.pool.name

            messaging.system messaging.operation messaging.operation.name messaging.operation.type
            messaging.client.id messaging.client_id messaging.consumer.group.name messaging.destination
            messaging.destination.name messaging.destination.template messaging.destination.kind
            messaging.destination.partition.id messaging.destination.subscription.name
            messaging.destination.temporary messaging.destination.anonymous messaging.batch.message_count
            messaging.message.id messaging.message.conversation_id messaging.message.body.size
            messaging.message.envelope.size messaging.kafka.offset messaging.kafka.message.offset
            messaging.kafka.consumer.group messaging.kafka.destination.partition messaging.kafka.message.tombstone
            messaging.rabbitmq.destination.routing_key messaging.rabbitmq.message.delivery_tag

            cloud.provider cloud.platform cloud.region cloud.availability_zone cloud.account.id cloud.resource_id
            aws.region aws.request_id aws.extended_request_id aws.lambda.invoked_arn aws.dynamodb.table_names
            aws.s3.bucket aws.sns.topic.arn azure.resource_provider.namespace azure.service.request.id
            azure.client.id az.namespace gcp.client.service faas.name faas.version faas.instance faas.trigger
            faas.invocation_id faas.coldstart faas.invoked_name faas.invoked_provider faas.invoked_region
            faas.max_memory faas.time cloudevents.event_id cloudevents.event_type cloudevents.event_spec_version

            code.function code.function.name code.namespace code.lineno code.line.number code.column
            code.column.number thread.id feature_flag.key feature_flag.result.variant feature_flag.result.reason

            service.namespace service.version service.instance.id deployment.environment
            deployment.environment.name telemetry.sdk.name telemetry.sdk.language telemetry.sdk.version
            telemetry.distro.name telemetry.distro.version host.name host.id host.type host.arch os.type
            os.version process.pid process.exit.code process.executable.name process.runtime.version container.id
            container.name container.image.name container.image.tags k8s.cluster.name k8s.namespace.name
            k8s.node.name k8s.pod.name k8s.pod.uid k8s.container.name k8s.deployment.name k8s.statefulset.name
            k8s.daemonset.name k8s.job.name k8s.cronjob.name"),
        (Shape::Name, "service.name db.operation db.operation.name db.query.summary code.filepath code.file.path
            thread.name process.runtime.name feature_flag.provider.name"),
        (Shape::Line, "user_agent.original http.user_agent"),
        (Shape::Url, "url.full http.url url.original aws.sqs.queue.url"),
    ],
    content: &[
        (Content::Errors, "exception.message exception.stacktrace error.message error.stack error.msg
            otel.status_description code.stacktrace rpc.jsonrpc.error_message"),
        (Content::Service, "db.statement db.query.text db.query.parameter.* db.operation.parameter.*
            db.statement.parameters db.connection_string graphql.document url.path url.query url.fragment
            log.body http.target http.request.body http.response.body messaging.kafka.message.key"),
        (Content::CommandLine, "process.command process.command_line process.command_args process.title
            process.environment_variable.* container.command container.command_line container.command_args"),
    ],
    events: "exception message rpc.message",
    ..Dialect::EMPTY
};
