<!-- Names the jars that scripts/servers/sqs.py runs. Nothing is built from it. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>postroad</groupId>
  <artifactId>elasticmq-server</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.elasticmq</groupId>
      <artifactId>elasticmq-server_2.13</artifactId>
      <version>1.6.14</version>
    </dependency>
  </dependencies>
</project>
